"""Sets each library up as its users do, except that it exports to memory or to the test's sink."""

import os


def sentry():
    import sentry_sdk
    from sentry_sdk.integrations.celery import CeleryIntegration

    class Nowhere(sentry_sdk.Transport):
        def capture_envelope(self, envelope):
            pass

    assert sentry_sdk.VERSION[0] == os.environ["TEST_NEIGHBOUR"][-1]
    sentry_sdk.init(
        dsn=os.environ["TEST_SINK"].replace("//", "//dummy@") + "/1",
        transport=Nowhere,
        traces_sample_rate=1.0,
        integrations=[CeleryIntegration()],
        auto_enabling_integrations=False,
    )


def datadog():
    os.environ["DD_TRACE_AGENT_URL"] = os.environ["TEST_SINK"]
    os.environ["DD_DOGSTATSD_URL"] = os.environ["TEST_SINK"].replace("http", "udp")
    os.environ["DD_CELERY_DISTRIBUTED_TRACING"] = "true"
    for feature in ("CRASHTRACKING", "INSTRUMENTATION_TELEMETRY", "REMOTE_CONFIGURATION"):
        os.environ[f"DD_{feature}_ENABLED"] = "false"
    import ddtrace

    ddtrace.patch(celery=True)


def opentelemetry():
    from opentelemetry.instrumentation.celery import CeleryInstrumentor
    from opentelemetry.sdk.trace import TracerProvider

    CeleryInstrumentor().instrument(tracer_provider=TracerProvider())


def django():
    import django

    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.neighbours.django_settings"
    django.setup()


LIBRARIES = {
    "sentry 2": sentry,
    "sentry 3": sentry,
    "datadog": datadog,
    "opentelemetry": opentelemetry,
    "django-celery-results": django,
}
