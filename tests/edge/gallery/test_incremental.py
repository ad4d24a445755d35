"""Changes that refit and reload single shards of the SVM, and transactions of several steps."""

import random
from contextlib import suppress

import numpy as np
import pytest

from earedge import EarEdgeError, Gallery
from earedge.gallery.records import Details, RosterEntry
from earedge.gallery.storage.template_table import decode_rows
from earedge.gallery.storage.tombstones import Tombstones
from earedge.gallery.store import get_erasure_marker_path
from earedge.gallery.template_cache import TemplateCache
from earedge.recognition import svm
from earedge.recognition.matching import Classifier
from earedge.recognition.template import Template
from tests.edge.gallery.synthetic_samples import (
    EXTRACTOR,
    add_people,
    execute_sql,
    find_traces,
    make_samples,
    make_template,
)

SHARD_PEOPLE = 4
NAMES = [f"person {index}" for index in range(20)]
PROBES = Template.stack([make_template(f"probe {index}".encode()) for index in range(3)])


@pytest.fixture
def gallery(synthetic_extractor, monkeypatch, tmp_path):
    rng = random.Random(0)
    monkeypatch.setattr(svm, "MAX_SHARD_PEOPLE", SHARD_PEOPLE)
    monkeypatch.setattr("secrets.token_hex", lambda byte_count: rng.randbytes(byte_count).hex())
    gallery = Gallery(tmp_path / "door" / "gallery.db")
    add_people(gallery, *NAMES)
    return gallery


def compute_scores_by_name(matcher):
    rankings, scores = matcher.classifier.compute_scores(PROBES, matcher.threshold_model)
    return dict(zip(matcher.names, np.hstack([rankings.T, scores.T]).tolist(), strict=True))


def load_sample(samples, digest):
    return next((sample.record, sample.template) for _, sample in samples if sample.digest == digest)


def apply_random_change(gallery, rng, step):
    (name, other_name), samples = rng.sample(gallery.names(), 2), make_samples(f"new {step}")
    kind = rng.choice(["enroll", "enroll", "extend", "erase", "remove", "rename", "edit", "merge", "replace"])
    if kind in ("enroll", "extend"):
        with gallery.begin_transaction() as file:
            file.add_samples(
                [(name if kind == "extend" else new, sample) for new, sample in samples], EXTRACTOR
            )
    elif kind == "erase":
        gallery.erase(name)
    elif kind == "remove" and len(stored := gallery.show(name)[1]) > 1:
        gallery.remove_view(name, stored[0].number)
    elif kind == "rename":
        gallery.rename(name, f"renamed {step}")
    elif kind == "merge":
        gallery.merge(name, other_name, force=True)
    elif kind == "replace":  # another id, so usually another shard, with the same or with new samples
        with gallery.begin_transaction() as file:
            digests = rng.choice([file.read_roster([name])[name].digests, [samples[0][1].digest]])
            roster = {name: RosterEntry(Details(person_id=f"id {step}"), digests)}
            file.replace_people(
                [name], roster, file.read_tombstones(), lambda digest: load_sample(samples, digest), EXTRACTOR
            )
    else:
        gallery.change(name, groups=[f"group {step}"])


@pytest.mark.parametrize("seed", range(3))
def test_incremental_state_equals_full_reload_and_full_refit(gallery, tmp_path, seed):
    rng, reloader, writer = random.Random(seed), gallery.create_reloader(0.001), Gallery(gallery.path)
    for step in range(0, 40, 2):
        with writer.begin_transaction():
            for substep in range(rng.randint(1, 2)):
                apply_random_change(writer, rng, step + substep)
        snapshot, reloaded = (
            reloader.get_snapshot(),
            Gallery(gallery.path).create_reloader(0.001).get_snapshot(),
        )
        assert (snapshot.details, snapshot.tombstones) == (reloaded.details, reloaded.tombstones)
        assert snapshot.matcher.threshold == reloaded.matcher.threshold
        scores = compute_scores_by_name(snapshot.matcher)
        assert scores == compute_scores_by_name(reloaded.matcher) and scores.keys() == snapshot.details.keys()
        with gallery.open_reader() as file:
            assert file.check_integrity() and gallery.list() == file.list_people()
        copy = Gallery(tmp_path / f"copy {step}.db")  # the same people, without this history
        copy.import_people(gallery.path)
        expected = compute_scores_by_name(copy.load_matcher())
        np.testing.assert_allclose([scores[name] for name in expected], [*expected.values()], atol=2e-3)


def test_change_fits_and_reloads_only_its_shard(gallery, monkeypatch):
    reloader, fitted_counts, fit = gallery.create_reloader(0.001), [], Classifier.fit
    before = reloader.get_snapshot().shards
    monkeypatch.setattr(
        Classifier, "fit", lambda *arguments: fitted_counts.append(arguments[1].max() + 1) or fit(*arguments)
    )
    gallery.rename(NAMES[0], "renamed", groups=["staff"])
    assert fitted_counts == []
    gallery.remove_view(NAMES[1], gallery.show(NAMES[1])[1][0].number)
    after = reloader.get_snapshot().shards
    assert len(fitted_counts) == 1 and fitted_counts[0] <= SHARD_PEOPLE
    assert sum(shard is not before.get(key) for key, shard in after.items()) == 1 < len(after)


def test_erasure_restores_every_shard_and_leaves_no_weights(gallery):
    query = "SELECT weights FROM shards"
    before, new_names = {*execute_sql(gallery.path, query)}, [f"visitor {index}" for index in range(9)]
    add_people(gallery, *new_names)
    new_weights = [weights[:24] for (weights,) in {*execute_sql(gallery.path, query)} - before]
    gallery.erase(*new_names)
    assert {*execute_sql(gallery.path, query)} == before
    assert new_weights and find_traces(gallery.path.parent, *new_weights) == []


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT 1",
        "UPDATE shards SET weights = randomblob(length(weights)) WHERE rowid = 2",
        "DELETE FROM shards WHERE rowid = 2",
    ],
)
def test_lookalike_scan_finds_people_of_every_shard_despite_corruption(gallery, statement):
    templates = [make_samples(name)[0][1].template for name in NAMES]
    matcher, stranger = gallery.load_matcher(), Template(*(0 * part for part in templates[0].parts))
    matches = [matcher.find_best_match(template) for template in (*templates, stranger)]
    expected = [name if score >= matcher.visit_threshold else None for name, score in matches]
    assert len({*expected}) > len(NAMES) / 2 and expected[-1] is None
    execute_sql(gallery.path, statement)
    with gallery.begin_transaction() as file:
        cache = TemplateCache(gallery.storage, gallery.pipeline)
        assert cache.identify_templates(file, Template.stack([*templates, stranger])) == expected
        assert file.check_integrity()


def test_refit_repairs_corrupt_template_of_its_shard(gallery):
    expected = compute_scores_by_name(gallery.load_matcher())
    execute_sql(gallery.path, "UPDATE templates SET template = randomblob(length(template)) WHERE photo = 1")
    with gallery.begin_transaction() as file:
        file.add_samples([(NAMES[0], make_samples("extra")[0][1])], EXTRACTOR)
    with gallery.open_reader() as file:
        assert file.check_integrity()
    gallery.remove_view(NAMES[0], gallery.show(NAMES[0])[1][-1].number)
    assert compute_scores_by_name(gallery.load_matcher()) == expected


def test_transaction_rolls_back_every_step_and_the_erasure_marker(gallery):
    before = gallery.path.read_bytes()
    with pytest.raises(EarEdgeError, match="already enrolled"), gallery.begin_transaction():
        gallery.erase(NAMES[0])
        assert NAMES[0] not in gallery.names()
        gallery.rename(NAMES[1], NAMES[2])
    assert gallery.path.read_bytes() == before and not get_erasure_marker_path(gallery.path).exists()


def test_transaction_does_not_commit_after_suppressed_partial_step(gallery):
    with (
        pytest.raises(EarEdgeError, match="nothing was changed"),
        gallery.begin_transaction(),
        suppress(EarEdgeError),
    ):
        gallery.rename(NAMES[0], "renamed", until="never")
    assert gallery.names() == sorted(NAMES)


@pytest.mark.parametrize(
    ("name", "entry", "message"),
    [
        (NAMES[1], RosterEntry(Details(person_id="id"), ["new"]), "person 1 is already enrolled"),
        ("new", RosterEntry(Details(person_id="id"), ["digest 0 of person 1"]), "enrolled as person 1"),
        ("new", RosterEntry(Details(person_id="id", cards=("7",)), []), "card 7"),
    ],
)
def test_replace_people_rejects_what_belongs_to_others(gallery, name, entry, message):
    gallery.change(NAMES[1], cards=["7"])
    before = gallery.read_roster()
    with pytest.raises(EarEdgeError, match=message), gallery.begin_transaction() as file:
        file.replace_people([NAMES[0]], {name: entry}, Tombstones(), None, EXTRACTOR)
    assert gallery.read_roster() == before


def test_sample_number_is_not_reused(gallery):
    last_number = gallery.show(NAMES[-1])[1][-1].number
    gallery.remove_view(NAMES[-1], last_number)
    add_people(gallery, "new")
    assert gallery.show("new")[1][0].number > last_number


def test_decode_rows_equals_astype_for_every_finite_value():
    values = np.arange(2**16, dtype="<u2").view("<f2")
    values = values[np.isfinite(values)]
    assert decode_rows(values.tobytes(), 1).tobytes() == values.astype(np.float32).tobytes()
