"""Files that are refused, and what their authors are told."""

import pytest

from fairfill.config.loading import load_config
from fairfill.config.problems import MAX_BYTES, MAX_PROBLEMS, ConfigError
from tests.support.queue_files import errors_of, only_error, queue_file


def test_all_errors_come_at_once_in_file_order_with_no_echoes():
    text = queue_file("""
        - name: p
          maxapplications: 4
          resources:
            guaranteed: {vcore: 1}
            max: {memory: 4GB}
          queues:
            - name: a
              maxapplications: many
              sumbitacl: ann
              resources: {guaranteed: {vcore: 2}}
              name: b
              limits:
                - users: ann
                  maxapplications: 1
        """)
    assert [(each.line, each.key, each.fix) for each in errors_of(text)] == [
        (10, "queues.root.p.resources.guaranteed.vcore", "raise this guarantee or lower their guarantees"),
        (11, "queues.root.p.resources.max.memory", "use Gi or G"),
        (14, "queues.root.p.a.maxapplications", "write one such as 10"),
        (15, "queues.root.p.a.sumbitacl", "did you mean submitacl?"),
        (17, "name", "remove one, or start a new list item with '- '"),
        (19, "queues.root.p.a.limits[0].users", "start each item on its own line with '- '"),
    ]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("submitacl: a, submitACL: b", "is a duplicate of the key on line 7"),
        ("submitacl: ann bob dev", "has 3 parts"),
        ("submitacl: [ann]", "must be a single value, but is a list"),
        ("maxapplications: '3'", "remove the quotes"),
        ("parent: 'true'", "remove the quotes"),
        ("resources: {max: {vcore: }}", "has no amount"),
        ("resources: {max: {vcore: 1,000}}", "no comma in the number"),
        ("resources: {max: {vcore: 0.0001}}", "finer than a millicore"),
        ("resources: {max: {nvidia.com/gpu: 0.5}}", "is not a whole number"),
        ("resources: {max: {memory: 1.5}}", "add a unit such as Gi"),
        ("resources: {max: {memory: 4000m}}", "write Mi or M"),
        ("resources: {max: {memory: 8Ei}}", "is too large"),
        ("resources: {max: {memory: 1K}}", "use Ki or k"),
        ("resources: {max: {cpu: 1}, guaranteed: {cpu: 2}}", "above the maximum"),
        ("limits: [{users: ['*', ann], maxapplications: 1}]", "move '*' to the end"),
        ("limits: [{users: [ann, ann], maxapplications: 1}]", "already has a limit"),
        ("limits: [{maxapplications: 1}]", "names no users or groups"),
        ("limits: [{groups: [a@b], maxapplications: 1}]", "is not a group name"),
        (
            "limits: [{users: [ann], maxapplications: 1}],"
            " queues: [{name: b, limits: [{users: [ann], maxresources: {vcore: 1}}]}]",
            "is not set, but the limit for user 'ann' on a queue above allows 1",
        ),
        (
            "resources: {guaranteed: {vcore: 1}},"
            " queues: [{name: b, queues: [{name: c, resources: {guaranteed: {vcore: 2}}}]}]",
            "the children of a are guaranteed 2 in total",
        ),
    ],
)
def test_mistakes_in_a_queue(fields, message):
    assert message in only_error(queue_file(f"- {{name: a, {fields}}}"))


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("{create: true}", "name: is missing"),
        ("{name: user, filter: {type: block}}", "write allow or deny"),
        ("{name: user, filter: {users: ['*']}}", "write .* for any text"),
        ("{name: user, filter: {users: ['(?=a)']}}", "is not an RE2 regular expression"),
        ("{name: user, filter: {groups: [a b]}}", "neither a group name nor"),
        ("{name: user, create: true, parent: {name: fixed, value: a}}", "is not marked as one"),
        ("{name: fixed, value: root.reserch}", "did you mean research?"),
    ],
)
def test_mistakes_in_a_rule(rule, message):
    assert message in only_error(queue_file("[{name: a}, {name: research}]", f"placementrules: [{rule}]"))


def test_other_partitions_are_validated_too():
    assert "is not a queue name" in only_error(queue_file() + "  - {name: gpu, queues: [{name: a.b}]}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("partitions:\n\t- name: default\n", "queues.yaml:2: is not valid YAML"),
        (queue_file().replace("'*'", "*"), "quote a star"),
        (queue_file().replace("- name: r", "\u2013 name: r"), "retype the dash on line 4"),
        (queue_file() + "\x1a", "queues.yaml:7: is not text: it holds the control character U+001A"),
        ("partitions: *gone", "has no complete anchor"),
        ("partitions: &loop [*loop]", "has no complete anchor"),
        ("partitions: {{ .Values.queues }}", "render {{ templates }} first"),
        ("partitions: [{<<: 3}]", "merges something that is not a block"),
        ("just some words", "must be a block of keys"),
        ("partition: []", "did you mean partitions?"),
        (b"partitions:\n# caf\xe9\n", "queues.yaml:2: is not text"),
    ],
)
def test_mistakes_in_the_yaml(text, message):
    assert message in only_error(text)


def filtered(pattern, rules=1):
    rule = f"{{name: user, filter: {{users: ['{pattern}']}}}},"
    return queue_file(partition=f"placementrules: [{rule * rules}]")


def numbered(prefix, count):
    return {f"{prefix}{number}": 1 for number in range(count)}


def numbered_queues(count):
    return "".join(f"- name: q{number}\n" for number in range(count))


def alias_bomb(seed):
    levels = "".join(f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 10)}]\n" for n in range(1, 5))
    return f"l0: &l0 {seed}\n{levels}"


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("#" * (MAX_BYTES + 1), "16 MiB"),
        ("[" * 1_000_000, "100 levels"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200)), "100 levels"),
        (alias_bomb(f"[{'x,' * 100}]"), "1,000,000 values"),
        (alias_bomb("x" * 100_000), "1,000,000 values"),
        (queue_file("[{name: q, queues: " * 40 + "[]" + "}]" * 40), "32 levels"),
        (queue_file(root=f"properties: {dict.fromkeys(range(300), 1)}"), "256 entries"),
        (queue_file(partition=f"placementrules: [{'{name: user},' * 1001}]"), "1,000 rules"),
        (queue_file(f"[{'{name: q},' * 20_000}]"), "20,000 queues"),
        (filtered("(a|b)" * 30_000), "100,000 characters"),
        (filtered(r"\pL{40}", rules=100), "1,000,000 instructions"),
        (
            queue_file(f"- {{name: a, resources: {{max: {numbered('a.io/', 129)}}}}}"),
            "128 different resources",
        ),
        (queue_file(numbered_queues(4000), root=f"properties: {numbered('key', 256)}"), "1,000,000 settings"),
        (queue_file(root=f"adminacl: {'a,' * 10**6}"), "1,000,000 settings"),
        (queue_file(root=f"limits: [{'{},' * 50_001}]"), "50,000 limits"),
        (
            queue_file(root=f"limits: [{{users: &a [{'a,' * 1000}]}}{', {users: *a}' * 200}]"),
            "200,000 listed",
        ),
    ],
    ids=range(16),
)
def test_input_past_a_limit_is_refused_and_the_limit_is_named(text, limit):
    assert f"limit of {limit}" in only_error(text)


def test_a_flood_of_errors_is_cut_off():
    problems = errors_of("".join(f"key{n}: 1\n" for n in range(5000)))
    assert len(problems) == MAX_PROBLEMS + 1
    assert "stopped after" in problems[-1].cause


def test_escape_codes_in_a_file_never_reach_the_terminal():
    assert "\\x1b[2J" in only_error(queue_file('- {name: a, "\\e[2J": 1}'))


def test_a_missing_file_or_a_folder_is_named(tmp_path):
    for path, cause in ((tmp_path / "gone.yaml", "No such file"), (tmp_path, "Is a directory")):
        with pytest.raises(ConfigError, match=f"{path}: cannot be read: {cause}"):
            load_config(path)
