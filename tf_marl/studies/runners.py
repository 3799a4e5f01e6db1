"""Chooses where the runs of a study happen."""

from collections.abc import Callable

from tf_marl.studies.processes import Processes, Runner, print_line


def runner(most: int, ray: str | None = None, on_line: Callable[[str, str], None] = print_line) -> Runner:
    """Returns a runner of at most `most` commands at once: on the Ray cluster at the address `ray`, or else here."""
    if ray is None:
        return Processes(most, on_line)
    # Not at the top, since these import TensorFlow.
    from tf_marl.distributed.cluster import import_ray

    import_ray()  # It names the extra, whose packages the next import needs.
    from tf_marl.studies.remote.runner import RayRunner

    return RayRunner(ray, most, on_line)
