"""What a file that loads means, and which warnings it draws."""

import json

import pytest
import yaml

from fairfill.config.loading import parse_config
from fairfill.model.durations import DAY, HOUR, SECOND
from fairfill.model.queues import Acl, Limit, PlacementRule, QueuePolicy
from tests.support.queue_files import only_warning, queue_at, queue_file

CLEAN = queue_file(
    """
    - name: a
      maxapplications: 10
      submitacl: ann,bob dev
      resources:
        max: {vcore: 500m, memory: 1536Mi}
    - name: b
      parent: true
      resources:
        max: {vcore: 500m, memory: 1536Mi}
    """,
    "nodesortpolicy: {type: binpacking}\nplacementrules: [{name: fixed, value: root.a}]",
)


def one_queue(fields):
    loaded = parse_config(queue_file(f"- {{name: a, {fields}}}"))
    return queue_at(loaded, "root.a"), loaded


@pytest.mark.parametrize(
    "typed",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-16"),
        f"---\n# ours\n---\n{CLEAN}...\n",
        CLEAN.replace("500m", "0.5").replace("1536Mi", "1.5Gi"),
        CLEAN.replace("500m", "'500 m'").replace("1536Mi", "1.610612736e+09"),
        CLEAN.replace("vcore", "cpu").replace("memory", "Memory"),
        CLEAN.replace("submitacl", "submitACL").replace("partitions", "Partitions").replace("max", "Max"),
        CLEAN.replace("root", "ROOT").replace("default", "Default").replace("name: a", "name: A"),
        CLEAN.replace("binpacking", "BinPacking").replace("fixed", "Fixed"),
        CLEAN.replace("ann,bob dev", "'  ann , bob   dev '"),
        CLEAN.replace("parent: true", "parent: Yes\n            queues:\n            limits: ~"),
        CLEAN.replace("maxapplications: 10", "maxapplications: 10.0\n            properties:"),
        CLEAN.replace("max: {", "max: &m {", 1).replace("max: {vcore: 500m, memory: 1536Mi}", "max: *m"),
        CLEAN.replace("max: {", "max: &m {", 1).replace("max: {vcore: 500m,", "max: {<<: *m,"),
        CLEAN.encode("utf-16-le"),
        CLEAN.replace(" ", "\xa0"),
        CLEAN.replace("\n", "\xa0\n").replace("vcore", "\u200bvcore"),
        CLEAN.replace("'*'", "\u2018*\u2019").replace("default", "\u201cdefault\u201d"),
        json.dumps(yaml.safe_load(CLEAN) | {"checksum": "\N{ROCKET}"}),
        CLEAN + "extra: {log.level: INFO}\ndeadlockdetectionenabled: false\ndeadlocktimeoutseconds: 60\n",
    ],
    ids=range(21),
)
def test_a_file_as_people_type_it_means_what_the_clean_one_does(typed):
    assert typed != CLEAN
    assert parse_config(typed).partition == parse_config(CLEAN).partition


def test_what_only_looks_right_draws_a_warning_unless_it_is_in_a_comment():
    assert "queues.yaml:2: has no-break" in only_warning(parse_config(CLEAN.replace("name: d", "name:\xa0d")))
    assert "queues.yaml:5: the curly" in only_warning(parse_config(CLEAN.replace("'*'", "\u2018*\u2019")))
    assert not parse_config("# Attention\xa0!\n" + CLEAN).warnings


@pytest.mark.parametrize("name", ["no", "007", "1e3", "true", "0x10", "2024-01-01", "12:30", "1_000"])
def test_names_stay_text(name):
    assert parse_config(queue_file(f"- name: {name}")).partition.root.children[0].name == name


def test_root_is_inserted_and_takes_the_partitions_limits():
    loaded = parse_config(
        "partitions: [{queues: [{name: a, submitacl: '*'}], limits: [{users: [ann], maxapplications: 2}]}]"
    )
    assert [child.name for child in loaded.partition.root.children] == ["a"]
    assert loaded.partition.root.limits == (Limit(("ann",), max_apps=2),)


@pytest.mark.parametrize(
    ("text", "acl", "warning"),
    [
        ("ann", Acl(frozenset({"ann"})), None),
        ("ann ", Acl(frozenset({"ann"})), None),
        (" dev", Acl(groups=frozenset({"dev"})), None),
        ("   dev", Acl(groups=frozenset({"dev"})), None),
        (" ", Acl(), None),
        (" *", Acl(everyone=True), None),
        ("ann *", Acl(everyone=True), None),
        ("ann, *", Acl(everyone=True), None),
        ("ann, bob", Acl(frozenset({"ann", "bob"})), "YuniKorn misreads it"),
        ("ann dev\\n", Acl(frozenset({"ann"}), frozenset({"dev"})), "YuniKorn misreads it"),
        ("ann\\t*", Acl(everyone=True), "YuniKorn misreads it"),
        ("ann,*", Acl(frozenset({"ann"})), "'*' is not a user name"),
        ("system:serviceaccount:a:b", Acl(frozenset({"system:serviceaccount:a:b"})), "YuniKorn drops"),
        (" system:authenticated", Acl(groups=frozenset({"system:authenticated"})), "YuniKorn drops"),
    ],
)
def test_acls(text, acl, warning):
    queue, loaded = one_queue(f'submitacl: "{text}"')
    assert queue.submit_acl == acl
    assert warning in only_warning(loaded) if warning else not loaded.warnings


@pytest.mark.parametrize(
    ("entry", "policy", "warning"),
    [
        ("application.sort.policy: Fair", QueuePolicy(sort="fair"), "whereas YuniKorn ignores it"),
        ("Application.Sort.Policy: fair", QueuePolicy(sort="fair"), "whereas YuniKorn ignores it"),
        ("application.sort.policy: stateaware", QueuePolicy(), "means fifo"),
        ("application.sort.policy: lifo", QueuePolicy(), "'lifo' is not a known value"),
        ("aplication.sort.policy: fair", QueuePolicy(), "did you mean application.sort.policy?"),
        ("preemption.delay: 0s", QueuePolicy(), "the default applies (30s)"),
        ("preemption.delay: 10", QueuePolicy(), "is not a duration"),
        ("preemption.delay: 1d", QueuePolicy(preemption_delay=DAY), "whereas YuniKorn ignores it"),
        ("priority.offset: 2147483648", QueuePolicy(), "is not a 32-bit"),
        ("priority.offset: ", QueuePolicy(), "is not a 32-bit"),
        ("application.unschedasks.backoff: 10", QueuePolicy(), "has no effect"),
        (
            "priority.policy: FENCE, priority.offset: -5",
            QueuePolicy(priority_fence=True, priority_offset=-5),
            "",
        ),
        ("application.sort.priority: Disabled", QueuePolicy(sort_by_priority=False), ""),
        ("quota.preemption.delay: 1m30s", QueuePolicy(quota_preemption_delay=90 * SECOND), ""),
        ("preemption.priority: enabled", QueuePolicy(preempt_by_priority=True), ""),
        (
            "preemption.minruntime: 1h, reservation.delay: 0",
            QueuePolicy(min_run_time=HOUR, reservation_delay=0),
            "",
        ),
        ("fairshare.halflife: 7d", QueuePolicy(half_life=7 * DAY), ""),
    ],
)
def test_properties(entry, policy, warning):
    queue, loaded = one_queue(f"properties: {{{entry}}}")
    assert queue.settings.policy == policy
    assert warning in only_warning(loaded) if warning else not loaded.warnings


def test_children_inherit_everything_but_fences_and_offsets():
    loaded = parse_config(
        queue_file("""
        - name: p
          properties:
            application.sort.policy: fair
            priority.policy: fence
            priority.offset: 7
            preemption.policy: fence
          queues:
            - name: heir
            - name: shield
              properties: {preemption.policy: disabled, application.sort.policy: fifo}
              queues: [{name: deep}]
        """)
    )
    assert queue_at(loaded, "root.p.heir").settings.policy == QueuePolicy(sort="fair")
    assert queue_at(loaded, "root.p.heir").settings.properties["priority.offset"] == "0"
    assert queue_at(loaded, "root.p.shield.deep").settings.policy == QueuePolicy(preemption="disabled")


def test_the_nearest_template_applies_whole():
    loaded = parse_config(
        queue_file(
            "- {name: heir, parent: true}\n- {name: own, parent: true, childtemplate: {maxapplications: 2}}",
            root="childtemplate: {resources: {max: {vcore: 4}}}",
        )
    )
    assert queue_at(loaded, "root.heir").template.max == {"vcore": 4000}
    assert (queue_at(loaded, "root.own").template.max, queue_at(loaded, "root.own").template.max_apps) == (
        {},
        2,
    )


@pytest.mark.parametrize(
    ("fields", "maximum", "warning"),
    [
        ("resources: {max: {vcore: 0, memory: 0}}", {"vcore": 0, "memory": 0}, "is all zeros"),
        ("resources: {max: {cpu: 2}}", {"vcore": 2000}, "counts as vcore, whereas YuniKorn ignores it"),
        ("resources: {max: {cpu: 2, vcore: 3}}", {"vcore": 3000}, "max.cpu: is ignored"),
        ("resources: {max: {gpu: 2}}", {"gpu": 2}, "did you mean nvidia.com/gpu?"),
        ("resources: {max: {memory: 4096}}", {"memory": 4096}, "is only 4096 bytes"),
        ("maxapplications: 010", {}, "is octal, so it means 8"),
        ("childtemplate: {maxapplications: 1}", {}, "is ignored, because the queue is a leaf"),
        ("parent: true, properties: {application.sort.policy: fair}", {}, "move it to childtemplate"),
    ],
)
def test_entries_that_may_not_do_what_they_seem_to(fields, maximum, warning):
    queue, loaded = one_queue(fields)
    assert queue.settings.max == maximum
    assert warning in only_warning(loaded)


@pytest.mark.parametrize(
    "child", ["resources: {max: {cpu: 9}}", "resources: {guaranteed: {cpu: 9}}"], ids=["maximum", "guarantee"]
)
def test_reading_cpu_as_vcore_never_refuses_a_file_that_yunikorn_loads(child):
    text = queue_file(f"- {{name: p, resources: {{max: {{vcore: 4}}}}, queues: [{{name: a, {child}}}]}}")
    assert any("9" in warning.cause and "4" in warning.cause for warning in parse_config(text).warnings)


def rule(text, queues="- name: a"):
    loaded = parse_config(queue_file(queues, f"placementrules: [{text}]"))
    return loaded.partition.rules[0], loaded


def test_a_tag_that_no_application_has_draws_a_warning():
    assert "never matches; did you mean namespace?" in only_warning(rule("{name: tag, value: namespaces}")[1])


def test_deny_denies_in_any_case():
    found, loaded = rule("{name: user, filter: {type: Deny, users: [ann]}}")
    assert not found.filter.admits("ann", []) and found.filter.admits("bob", [])
    assert "YuniKorn takes it for allow" in only_warning(loaded)


def test_empty_filters_allow_everyone_or_deny_everyone():
    assert rule("{name: user, filter: {type: allow}}")[0].filter is None
    assert not rule("{name: user, filter: {type: deny}}")[0].filter.admits("ann", ["dev"])


def test_one_entry_is_an_unanchored_pattern_but_two_are_names():
    pattern = rule(r"{name: user, filter: {groups: ['[[:digit:]]+\pL']}}")[0].filter
    assert pattern.admits("ann", ["team7x-eu"]) and not pattern.admits("7x", ["team"])

    names, loaded = rule("{name: user, filter: {users: [ann, 'b.*']}}")
    assert names.filter.admits("ann", []) and not names.filter.admits("bob", [])
    assert "users[1]: 'b.*' is not a user name" in only_warning(loaded)


def test_no_user_name_makes_a_pattern_backtrack():
    assert not rule("{name: user, filter: {users: ['^(a+)+$']}}")[0].filter.admits("a" * 5000 + "!", [])


@pytest.mark.parametrize(
    "text",
    [
        "{name: primarygroup}",
        "{name: tag}",
        "{name: user, parent: {name: tag}}",
        "{name: fixed, value: a b, create: true}",
        "{name: fixed, value: root.a, parent: {name: user}}",
    ],
)
def test_a_rule_that_yunikorn_cannot_build_matches_nothing(text):
    found, loaded = rule(text)
    assert found == PlacementRule("tag")
    assert "this rule is skipped" in only_warning(loaded)


@pytest.mark.parametrize(
    ("text", "queues"),
    [
        ("{name: Fixed, value: root.nope}", "- name: a"),
        ("{name: fixed, value: root.p}", "- {name: p, queues: [{name: a}]}"),
        ("{name: fixed, value: root.p, create: true}", "- {name: P, parent: true}"),
    ],
)
def test_a_bad_fixed_path_that_yunikorn_overlooks_is_a_warning(text, queues):
    assert "placementrules[0].value: " in only_warning(rule(text, queues)[1])


def test_fixed_rules_find_queues_in_any_case_and_rootless_is_a_name():
    assert rule("{name: fixed, value: root.DataEng}", "- name: DataEng")[0].value == "root.dataeng"
    assert "takes it for a full path" in only_warning(
        rule("{name: fixed, value: rootless}", "- name: rootless")[1]
    )


def test_partition_settings():
    partition = "preemption: {enabled: off, quotapreemptionenabled: true}\n"
    partition += "nodesortpolicy: {resourceweights: {vcore: 4, nvidia.com/gpu: .5}}"
    config = parse_config(queue_file(partition=partition)).partition
    assert (config.preemption, config.quota_preemption) == (False, True)
    assert config.resource_weights == {"vcore": 4.0, "nvidia.com/gpu": 0.5}


def test_only_the_default_partition_schedules():
    loaded = parse_config("partitions: [{name: gpu, queues: [{name: a, submitacl: '*'}]}]")
    assert not loaded.partition.root.children
    assert any("every application is rejected" in warning.cause for warning in loaded.warnings)


def test_the_checksum_leaves_out_its_own_entry():
    checksum = parse_config(CLEAN + "\n").checksum
    assert parse_config(f"{CLEAN}checksum: {checksum}\n").checksum == checksum != parse_config(CLEAN).checksum
