from decimal import Decimal

import pytest

from fairfill.config.prices import load_prices
from fairfill.model.errors import UserError
from fairfill.model.prices import Factors, Prices


def load(tmp_path, text, encoding="utf-8"):
    path = tmp_path / "prices.yaml"
    path.write_bytes(text.encode(encoding))
    return load_prices(path)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("currency: €\nperHour:\n  vcore: 0.1\n  nvidia.com/gpu: 2\nfactors:\n  held: 0.5\n", "utf-8"),
        ("---\r\nCurrency: €\r\nper_hour:\r\n  CPU: .10\r\n  gpu: '2'\r\nfactors: {Held: 5e-1}", "utf-8-sig"),
        ('{"currency": "€", "perHour": {"cpu": 0.1, "gpus": 2.0}, "factors": {"held": 0.5}}', "utf-16"),
        ("currency: €\nper hour: {vCPU: 0.1, Nvidia.com/GPUs: 2}\nfactors: {held: 50 %}", "utf-8"),
    ],
)
def test_a_price_file_is_read_exactly_however_it_was_saved(tmp_path, text, encoding):
    per_hour = {"vcore": Decimal("0.1"), "nvidia.com/gpu": Decimal(2)}
    assert load(tmp_path, text, encoding) == Prices(per_hour, {}, Factors(held=Decimal("0.5")), "€")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("perHour:\n  memroy: 1", r"prices.yaml:2: perHour.memroy: is not a resource; did you mean memory\?"),
        ("perHour:\n  cpu: 0,04", r"prices.yaml:2: perHour.cpu: '0,04' is not a number"),
        ("perHour: {cpu: 0,04}", r"perHour.04: is not a resource"),
        ("perHour: {cpu: $3}", "no commas, symbol or unit"),
        ("perHour: {cpu: -1}", "is not a number from 0"),
        ("perHour: {cpu: }", "'' is not a number"),
        ("perHour: {cpu: 1, vcore: 2}", "is a second price for vcore"),
        ("perHour: {kubernetes.io/batch-cpu: 1}", "factors.borrowed"),
        ("perHours: {cpu: 1}", r"did you mean perHour\?"),
        ("cpu: 1", "put its price under perHour"),
        ("perHour: {cpu: 1}\nfactors: {borrowed: 30}", "'30' is not a share from 0 to 1; write one such as"),
        ("perHour: [1]", "must be a block of keys"),
        ("currency: USD", "has no prices"),
        ("# nothing", "is empty"),
    ],
)
def test_a_mistake_is_named_instead_of_making_something_free(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        load(tmp_path, text)
