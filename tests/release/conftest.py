from tests.release.fixtures import old, old_data, present, release

__all__ = ["old", "old_data", "present", "release"]
