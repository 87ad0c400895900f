"""What a typed answer to an agent's question becomes."""

import json

import pytest

from toolcards.protocols.answers import fitted

BOOLEAN = {"type": "boolean"}
REVIEW = {"properties": {"approved": BOOLEAN, "reason": {"type": "string"}}}


@pytest.mark.parametrize("no", ["no", "No!", "false", "n", "No, not to Sam", "don't", "no thanks"])
@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({}, False),
        (BOOLEAN, False),
        ({"type": ["boolean", "null"]}, False),
        ({"anyOf": [{"type": "string"}, BOOLEAN]}, False),
        ({"$ref": "#/$defs/B", "$defs": {"B": {"properties": {"go": BOOLEAN}}}}, {"go": False}),
        (REVIEW, {"approved": False}),
        ({"properties": {"a": {}, "b": {}}}, False),
        ({"type": "string", "enum": ["approve", "reject"]}, "reject"),
        ({"type": "integer"}, False),
    ],
)
def test_a_no_cannot_be_taken_for_yes(no, schema, value):
    assert json.dumps(fitted(no, schema)) == json.dumps(value)


@pytest.mark.parametrize(
    ("text", "schema", "value"),
    [
        ("Yes please!", BOOLEAN, True),
        ("yes, but only to Kim", BOOLEAN, False),
        ("yes", {}, "yes"),
        ("Norway", {}, "Norway"),
        ("No idea", {}, "No idea"),
        ('"no"', {}, "no"),
        ("no", {"type": "string"}, "no"),
        ("oslo", {"enum": ["Oslo", "Bergen"]}, "Oslo"),
        ('{"approved": "no", "reason": "no"}', REVIEW, {"approved": False, "reason": "no"}),
        ("x", {"$defs": {"N": {"$ref": "#/$defs/N"}}, "$ref": "#/$defs/N"}, "x"),
    ],
)
def test_other_answers(text, schema, value):
    assert json.dumps(fitted(text, schema)) == json.dumps(value)
