"""pytest-celery's nodes and set-up, around local processes instead of containers."""

from pytest_celery import CeleryTestBackend, CeleryTestBroker, CeleryTestSetup, CeleryTestWorker


class LocalNode:
    """pytest-celery's node methods on a `Process`, whose own methods are reachable too."""

    def __getattr__(self, name):
        return getattr(self.container, name)

    def name(self):
        return " ".join(map(str, self.container.command))

    def ready(self):
        return self.container.running and self.container.is_ready()

    def logs(self):
        return self.container.log()

    def kill(self):
        self.container.kill()

    def restart(self):
        self.container.start()

    def teardown(self):
        """The deployment owns the process."""


class BrokerNode(LocalNode, CeleryTestBroker):
    pass


class BackendNode(LocalNode, CeleryTestBackend):
    pass


class WorkerNode(LocalNode, CeleryTestWorker):
    def hostname(self):
        return self.container.hostname


class LocalSetup(CeleryTestSetup):
    """`celery_setup`, on which everything of its `Deployment` is reachable too."""

    deployment = None

    def __getattr__(self, name):
        return getattr(self.deployment, name)
