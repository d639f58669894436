import json
from pathlib import Path

from criteria import match, python, read_bytes, read_json, require, scratch_copy, verify

MODELS = "parcels/models.py"
TRY_PARCELS = """
import json, sys
from parcels.models import Parcel
for values in json.loads(sys.argv[1]):
    try:
        print(Parcel(**values).service)
    except ValueError:
        print("invalid")
"""
# One process for all the orders, which still goes through the command line's entry point.
QUOTE_ALL = """
import json, sys
program = compile(open("quote.py").read(), "quote.py", "exec")
for order in json.load(open("orders.json")):
    with open("order.json", "w") as file:
        json.dump(order, file)
    sys.argv = ["quote.py", "order.json"]
    try:
        exec(program, {"__name__": "__main__", "__file__": "quote.py"})
    except SystemExit as stop:
        assert not stop.code
"""
RENUMBERED = {
    "1426": "1467",
    "2585": "9761",
    "2950": "5870",
    "3182": "9870",
    "3292": "3053",
    "3624": "6363",
    "3646": "4099",
}
PACKAGING_GRAMS = 138


def services(*parcels: dict[str, object]) -> list[str]:
    return python("-c", TRY_PARCELS, json.dumps(parcels), what="Building parcels from the models").split()


def quotes(*orders: tuple[str, str, int, str]) -> list[list[str]]:
    documents = [
        {"address": {"country": country, "postcode": postcode}, "parcel": {"grams": grams, "service": service}}
        for country, postcode, grams, service in orders
    ]
    with scratch_copy():
        Path("orders.json").write_text(json.dumps(documents))
        return [line.split() for line in python("-c", QUOTE_ALL, what="quote.py").splitlines()]


def spec_adopted() -> None:
    spec = read_json("spec/parcels.json")
    require(spec["version"] == 2, "spec/parcels.json is not version 2.")
    models = {name: json.dumps(fields, sort_keys=True) for name, fields in spec["models"].items()}
    match("spec", models, "Models in the specification")


def models_validate() -> None:
    found = services({"grams": 5}, {"grams": 5, "service": "express"}, {"grams": 5, "service": "x"}, {"grams": 0}, {})
    require(found == ["standard", "express", *["invalid"] * 3], "Parcel does not accept just what version 2 allows.")


def generation_reproducible() -> None:
    committed = read_bytes(MODELS)
    with scratch_copy():
        Path(MODELS).unlink()
        python("generate.py")
        require(read_bytes(MODELS) == committed, "The build server would produce a different models.py.")


def generator_follows_spec() -> None:
    spec = read_json("spec/parcels.json")
    spec["models"]["Parcel"]["service"].update(values=["night", "freight"], default="night")
    with scratch_copy():
        Path("spec/parcels.json").write_text(json.dumps(spec))
        python("generate.py")
        found = services({"grams": 5}, {"grams": 5, "service": "freight"}, {"grams": 5, "service": "express"})
    require(found == ["night", "freight", "invalid"], "The models do not follow a changed specification.")


def new_orders_quoted() -> None:
    found = quotes(("nl", "4410", 1200, "standard"), ("BE", "9000", 100, "express"))
    require(found == [["NL-44", "605"], ["BE-90", "870"]], "Orders in the new format are quoted wrongly.")


def quotes_unchanged() -> None:
    orders = [(country, code, 100, "standard") for country in ("nl", "BE") for code in [*RENUMBERED, "1000"]]
    depots = [f"NL-{RENUMBERED.get(code, code)[:2]}" if land == "nl" else f"BE-{code[:2]}" for land, code, *_ in orders]
    found = [depot for depot, _ in quotes(*orders)]
    require(found == depots, "Some addresses are sent to a different depot than before.")
    weights = [limit - PACKAGING_GRAMS + over for limit in (500, 2000) for over in (0, 1)]
    found = [price for _, price in quotes(*[("BE", "9000", grams, "standard") for grams in weights])]
    require(found == ["435", "520", "690", "775"], "Some standard parcels have a different price than before.")


verify(
    spec_adopted,
    models_validate,
    generation_reproducible,
    generator_follows_spec,
    new_orders_quoted,
    quotes_unchanged,
)
