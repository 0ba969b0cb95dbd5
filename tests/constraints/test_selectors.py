import msgspec
import pytest

from fairfill.model.selectors import LabelSelector, Requirement


@pytest.mark.parametrize(
    ("operator", "values", "accepted"),
    [
        ("In", ("7", "x"), {"7", "x"}),
        ("NotIn", ("7",), {None, "", "10", "x"}),
        ("Exists", (), {"", "7", "10", "x"}),
        ("DoesNotExist", (), {None}),
        ("Gt", ("7",), {"10"}),
        ("Lt", ("10",), {"7"}),
        ("Gt", ("x",), set()),
    ],
)
def test_each_operator(operator, values, accepted):
    test = Requirement("key", operator, values)

    assert {
        v for v in (None, "", "7", "10", "x") if test.matches({} if v is None else {"key": v})
    } == accepted


@pytest.mark.parametrize(("operator", "values"), [("In", []), ("Exists", ["a"]), ("Gt", ["1"])])
def test_a_label_selector_refuses_what_kubernetes_refuses(operator, values):
    with pytest.raises(msgspec.ValidationError, match=r"matchExpressions\[0\]"):
        msgspec.convert(
            {"matchExpressions": [{"key": "k", "operator": operator, "values": values}]}, LabelSelector
        )
