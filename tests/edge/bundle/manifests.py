"""Editing a copy of a bundle's manifest."""

import json


def read_manifest(directory):
    return json.loads((directory / "manifest.json").read_text())


def edit_manifest(directory, edit):
    """Rewrite the manifest after `edit` has changed its JSON document in place."""
    document = read_manifest(directory)
    edit(document)
    (directory / "manifest.json").write_text(json.dumps(document))


def set_manifest_value(directory, dotted_key, value):
    def edit(document):
        *parents, name = dotted_key.split(".")
        for parent in parents:
            document = document[parent]
        document[name] = value

    edit_manifest(directory, edit)
