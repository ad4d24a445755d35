"""A script that kills an installation and a rollback before each of their file operations in turn.

It prints, for each crash, the identity of the verified bundle that is installed afterwards.
"""

import itertools
import os
import shutil
import sys
from pathlib import Path

from earedge.bundle.installation import get_installation_directory, get_installed_bundle, lock_installation
from earedge.bundle.reader import Bundle

FILE_EVENTS = {"os.mkdir", "os.chmod", "os.rename", "os.remove", "os.rmdir"}
CRASH_STATUS = 9


def run_until_crash(operation, gallery_path, event_count):
    """Run `operation` in a child that dies after `event_count` file operations. Return True if it died."""
    if os.fork():
        status = os.waitstatus_to_exitcode(os.wait()[1])
        assert status in (0, CRASH_STATUS)
        return status == CRASH_STATUS
    counter = itertools.count()

    def crash_at_event(event, arguments):
        is_write = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if (is_write or event in FILE_EVENTS) and next(counter) == event_count:
            os._exit(CRASH_STATUS)

    sys.addaudithook(crash_at_event)
    with lock_installation(gallery_path) as installation:
        operation(installation)
    os._exit(0)


if __name__ == "__main__":
    gallery_path, action, bundle = Path(sys.argv[1]), sys.argv[2], Bundle.open(sys.argv[3])
    directory, backup = get_installation_directory(gallery_path), gallery_path.with_name("backup")
    shutil.copytree(directory, backup, copy_function=os.link)
    operations = {"install": lambda one: one.install_bundle(bundle), "rollback": lambda one: one.roll_back()}
    for event_count in itertools.count():
        has_crashed = run_until_crash(operations[action], gallery_path, event_count)
        installed = Bundle.open(get_installed_bundle(gallery_path))
        installed.check_files()
        print(installed.manifest.id, flush=True)  # noqa: T201
        if not has_crashed:
            break
        shutil.rmtree(directory)
        shutil.copytree(backup, directory, copy_function=os.link)
