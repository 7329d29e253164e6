import json

from tests.support.fault_fixtures import run_python

PROGRAM = """
    import json, sys, keelfs
    from opentelemetry import metrics, trace
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import InMemoryMetricReader
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    keelfs.write_bytes(sys.argv[1], bytes(9 << 20))  # not yet set up
    trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(SimpleSpanProcessor(spans := InMemorySpanExporter()))
    metrics.set_meter_provider(MeterProvider([reader := InMemoryMetricReader()]))
    with trace.get_tracer("user").start_as_current_span("step"):
        keelfs.read_bytes(sys.argv[1])
        keelfs.read_many([sys.argv[1] + "-none"], return_exceptions=True)
    print(json.dumps([json.loads(span.to_json()) for span in spans.get_finished_spans()]))
    print(reader.get_metrics_data().to_json(None))
"""


def test_the_sdk_gets_spans_below_the_callers_and_histograms(moto_place):
    output = run_python(PROGRAM, moto_place / "k", server=moto_place.server)[0]
    (*reads, missing, step), data = map(json.loads, output.splitlines())
    assert len(reads) > 1
    for span in (*reads, missing):
        assert (span["name"], span["kind"]) == ("GET", "SpanKind.CLIENT")
        assert span["parent_id"] == step["context"]["span_id"]
        assert span["attributes"]["server.address"] == "127.0.0.1"
    assert {span["status"]["status_code"] for span in reads} == {"UNSET"}
    assert (missing["status"]["status_code"], missing["attributes"]["error.type"]) == (
        "ERROR",
        "404",
    )
    found = data["resource_metrics"][0]["scope_metrics"][0]["metrics"]
    points = {metric["name"]: metric["data"]["data_points"] for metric in found}
    assert sum(each["count"] for each in points["http.client.request.duration"]) == len(reads) + 1
    assert points["http.client.response.body.size"][0]["sum"] >= 9 << 20
    assert moto_place.server.settings["secret_key"] not in output
