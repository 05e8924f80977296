"""Look for a patient in every byte of a folder."""

from concurrent.futures import ThreadPoolExecutor

from support.node_toy import scan

TRACES = (b"quillfeather", b"gone-77", b"acc-gone", b"19310412")


def doomed_scan(study=7, **options):
    """Of the patient who has the ``TRACES``."""
    patient = {"PatientName": "Quillfeather^Ann", "PatientID": "GONE-77", "PatientBirthDate": "19310412"}
    return scan(study, **patient | {"AccessionNumber": "ACC-GONE"} | options)


def files_with(folder, traces=TRACES):
    contents = {path: path.read_bytes().lower() for path in folder.rglob("*") if path.is_file()}
    return sorted(str(path.relative_to(folder)) for path, held in contents.items() if any(it in held for it in traces))


def beside_steps(rig, work):
    """The result of ``work``, which runs in a thread while the node takes steps."""
    with ThreadPoolExecutor(1) as thread:
        future = thread.submit(work)
        rig.step_until(future.done)
        return future.result()
