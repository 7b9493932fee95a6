from tests.core.conftest import _warnings_are_new, acme, app, make_app, runs  # noqa: F401
