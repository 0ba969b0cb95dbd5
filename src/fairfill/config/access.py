"""Who is meant by an ACL or by a placement rule's filter."""

import re

import re2  # type: ignore[import-untyped]

from fairfill.config.document import Filter
from fairfill.config.problems import Place, quoted
from fairfill.model.queues import WILDCARD, Acl, NameMatch, RuleFilter

MAX_PATTERN_TEXT = 100_000
MAX_PATTERN_PROGRAM = 1_000_000
NAMES = {
    "user": re.compile(r"[_a-zA-Z][a-zA-Z0-9:#/_.@-]*[$]?"),
    "group": re.compile(r"[_a-zA-Z][a-zA-Z0-9:_.-]*"),
}
NAME_RULES = {
    "user": "a user name starts with a letter or _, and has letters, digits and _ . - : # / @",
    "group": "a group name starts with a letter or _, and has letters, digits and _ . - :",
}
_DROPPED_FROM_YUNIKORN_ACLS = {"user": re.compile(r"[:#/]"), "group": re.compile(r"[:.]")}
_REGEX_SIGN = re.compile(r"[\^$*+?()\[{}|]")


def read_acl(text: str, at: Place) -> Acl:
    if not text:
        return Acl()
    at.count_settings(text.count(",") + 1)
    # A space beside a comma belongs to the list, unless the star for all groups follows it.
    tidy = re.sub(r" ,", ",", re.sub(r", (?!\*$)", ",", re.sub(r"\s+", " ", text).rstrip()))
    fields = tidy.split()
    if len(fields) > 2:
        fix = "join names with commas, and put one space between users and groups: 'ann,bob dev,ops'"
        at.error(f"{quoted(text)} has {len(fields)} parts, but an ACL has users and then groups", fix)
        return Acl()
    users, groups = ["", *fields] if len(fields) == 1 and tidy[0] == " " else [*fields, "", ""][:2]
    if fields != [WILDCARD] and text.count(" ") < 2 and text.rstrip(" ") != f"{users} {groups}".rstrip(" "):
        reading = f"users [{users[:80]}] and groups [{groups[:80]}]"
        at.warn(f"{quoted(text)} means {reading}, whereas YuniKorn misreads it", "remove the extra space")
    if WILDCARD in (users, groups):
        return Acl(everyone=True)
    return Acl(_acl_names(users, "user", at), _acl_names(groups, "group", at))


def _acl_names(text: str, kind: str, at: Place) -> frozenset[str]:
    names = [name for name in text.split(",") if name and _is_name(name, kind, at)]
    for name in filter(_DROPPED_FROM_YUNIKORN_ACLS[kind].search, names):
        at.warn(f"admits the {kind} {quoted(name)}, whereas YuniKorn drops that name from an ACL")
    return frozenset(names)


def _is_name(name: str, kind: str, at: Place) -> bool:
    if NAMES[kind].fullmatch(name):
        return True
    fix = "a star or a pattern works only by itself" if _REGEX_SIGN.search(name) else NAME_RULES[kind]
    at.warn(f"{quoted(name)} is not a {kind} name, so it is ignored", fix)
    return False


def read_filter(block: Filter, at: Place) -> RuleFilter | None:
    kind = block.type.lower()
    if kind not in ("", "allow", "deny"):
        (at / "type").error(f"{quoted(block.type)} is not a filter type", "write allow or deny")
    elif kind == "deny" != block.type:
        (at / "type").warn(f"{block.type} denies, whereas YuniKorn takes it for allow", "write deny")
    if block.users or block.groups:
        users, groups = (
            _match(block.users, "user", at / "users"),
            _match(block.groups, "group", at / "groups"),
        )
        return RuleFilter(kind == "deny", users, groups)
    if kind == "deny":
        at.warn("denies everyone, because it lists no users or groups", "list those to deny")
        return RuleFilter()
    return None


def _match(entries: list[str], kind: str, at: Place) -> NameMatch:
    if len(entries) != 1:
        return NameMatch(frozenset(name for i, name in enumerate(entries) if _is_name(name, kind, at / i)))
    entry, at = entries[0], at / 0
    if not _REGEX_SIGN.search(entry):
        if not NAMES[kind].fullmatch(entry):
            at.error(f"{quoted(entry)} is neither a {kind} name nor a regular expression", NAME_RULES[kind])
        return NameMatch(frozenset(entries))
    at.count("characters of regular expressions", len(entry), MAX_PATTERN_TEXT)
    # RE2 is the dialect that YuniKorn's files use, and no name can make it backtrack.
    options = re2.Options()
    options.log_errors = False
    options.max_mem = 2**20
    try:
        compiled = re2.compile(entry, options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")[:80]
        fix = "write .* for any text, and escape other signs with a backslash"
        at.error(f"{quoted(entry)} is not an RE2 regular expression ({reason})", fix)
        return NameMatch()
    at.count("instructions in compiled regular expressions", compiled.programsize, MAX_PATTERN_PROGRAM)
    return NameMatch(pattern=entry, search=compiled.search)
