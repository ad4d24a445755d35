"""Creating enrollment sessions, and storing their samples after the consistency checks."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from earedge.detection.frame_buffer import FrameBuffer
from earedge.enrollment import consistency
from earedge.enrollment.adaptation import accepts_adaptation
from earedge.enrollment.config import DEFAULT_ENROLLMENT_CONFIG, EnrollmentConfig
from earedge.enrollment.samples import create_sample
from earedge.enrollment.session import Enrolment
from earedge.errors import EarEdgeError, NotFoundError
from earedge.gallery.names import normalize_name
from earedge.gallery.records import Details
from earedge.gallery.storage.gallery_file import GalleryFile
from earedge.gallery.storage.template_table import CorruptCacheError
from earedge.gallery.store import GalleryStore
from earedge.gallery.template_cache import TemplateCache
from earedge.pipeline import Pipeline
from earedge.recognition.coverage import Coverage
from earedge.system.progress import Progress
from earedge.tracking.identification.track_identifier import Probe


@dataclass(frozen=True)
class BatchResult:
    enrolments: list[Enrolment]
    errors: list[EarEdgeError]  # of files and directories that were unreadable, or belong to no person


class Enroller:
    def __init__(
        self,
        store: GalleryStore,
        cache: TemplateCache,
        pipeline: Pipeline,
        config: EnrollmentConfig = DEFAULT_ENROLLMENT_CONFIG,
    ) -> None:
        self._store, self._cache, self._pipeline, self._config = store, cache, pipeline, config

    def create_session(self, name: str, *, force: bool = False, **details: Any) -> Enrolment:
        Details().apply_changes(**details)  # invalid details fail before any image is captured
        self._store.check_not_follower()
        return Enrolment(self._pipeline, name, force=force, details=details, config=self._config)

    def enroll_files(
        self, pairs: Iterable[tuple[str, str | PathLike[str]]], progress: Progress, **options: Any
    ) -> BatchResult:
        """Enroll (name, path) pairs in one transaction. `options` are those of `create_session`."""
        from earedge.enrollment.file_source import add_files  # lazy: it loads the video and camera code

        sources = [(normalize_name(name), Path(path)) for name, path in pairs]
        sessions = {name: self.create_session(name, **options) for name, _ in sources}
        errors = add_files([(sessions[name], path) for name, path in sources], progress)
        self.store_sessions([*sessions.values()])
        return BatchResult([*sessions.values()], errors)

    def enroll_directory(self, directory: Path, progress: Progress, **options: Any) -> BatchResult:
        """Enroll everyone below `directory` in one transaction. `options` are those of `create_session`."""
        from earedge.enrollment.directories import DirectoryImporter  # lazy: it loads the video code

        thresholds = self._pipeline.parameters.similarities
        importer = DirectoryImporter(partial(self.create_session, **options), thresholds, self._config)
        sessions = importer.import_tree(directory, progress)
        self.store_sessions(sessions)
        return BatchResult(sessions, importer.errors)

    def store_sessions(self, sessions: Sequence[Enrolment]) -> None:
        """Store the samples that pass the consistency checks, and record the result in each session."""
        if not any(session.samples for session in sessions):
            return
        thresholds = self._pipeline.parameters.similarities
        with self._store.begin_transaction() as file:
            consistency.resolve_preconditions(sessions, file)
            self._cache.refresh_templates(file, [session.name for session in sessions])
            consistency.screen_sessions(sessions, file, thresholds, self._config.consistency)
            if not (accepted := [session for session in sessions if session.samples]):
                return
            consistency.record_resemblances(
                accepted, partial(self._cache.identify_templates, file), thresholds
            )
            samples = [(session.name, sample) for session in accepted for sample in session.samples]
            changes = {session.name: session.details for session in accepted}
            owners = iter(file.add_samples(samples, self._cache.extractor, changes))
            coverages = {person.name: person.coverage for person in file.list_people(changes)}
        for session in accepted:
            session.record_storage_result(
                [next(owners) for _ in session.samples], coverages.get(session.name, Coverage())
            )

    def add_adapted_sample(self, probe: Probe, frame: FrameBuffer) -> bool:
        """Store `probe` for the person whom it matched, if it qualifies. Runs no network, so any thread may."""
        with self._store.open_reader() as file, file.begin_read():  # most probes need no write lock
            if not self._accepts_adaptation(file, probe):
                return False
        sample = create_sample(frame, probe.detection, probe.template, probe.detection.crop.gray)
        with self._store.open_writer() as file, file.begin_write():
            if not self._accepts_adaptation(file, probe):
                return False
            adapted = probe.match.name, replace(sample, is_adapted=True)
            return file.add_samples([adapted], self._cache.extractor) == [None]

    def _accepts_adaptation(self, file: GalleryFile, probe: Probe) -> bool:
        if self._cache.has_other_models(file):
            raise EarEdgeError(f"{file.path} holds templates of other models than this run's bundle")
        try:
            samples = file.read_usable_samples(probe.match.name)
        except (NotFoundError, CorruptCacheError):  # erased or renamed since the match, or not comparable
            return False
        return accepts_adaptation(
            probe, samples, self._pipeline.parameters.enrolment, self._config.adaptation
        )

    def merge_people(self, source_name: str, target_name: str, *, force: bool) -> None:
        """Merge two names. Unless `force` is set, their templates must be similar."""
        with self._store.begin_transaction(create=False) as file:
            self._cache.refresh_templates(file, [normalize_name(source_name), normalize_name(target_name)])
            source, target = file.read_person_templates(source_name), file.read_person_templates(target_name)
            if source and target and not force:
                thresholds = self._pipeline.parameters.similarities
                if not consistency.is_same_person(source, target, thresholds):
                    raise EarEdgeError(
                        f"{source_name} and {target_name} look like two people. If they are one, pass --force"
                    )
            file.merge_people(source_name, target_name, self._cache.extractor)
