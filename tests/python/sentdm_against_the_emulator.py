"""Uses Sent's Python package against `sent-webhook emulate`, with every answer validated strictly.

It takes the path of the command.
"""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import sent_dm


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


def main(emulator: "subprocess.Popen[str]") -> None:
    assert emulator.stdin and emulator.stdout
    lines = map(json.loads, emulator.stdout)
    client = sent_dm.Sent(api_key="any", base_url=next(lines)["url"], _strict_response_validation=True)
    receiver = ThreadingHTTPServer(("127.0.0.1", 0), Receiver)
    threading.Thread(target=receiver.serve_forever, daemon=True).start()

    def await_delivery(event: str) -> None:
        next(line for line in lines if line["type"] == "delivery" and line["event"] == event)

    settings = {"endpoint_url": f"http://127.0.0.1:{receiver.server_port}/", "event_types": ["message", "contact"]}
    webhook = client.webhooks.create(display_name="Python", **settings).data
    assert webhook.signing_secret.startswith("whsec_")
    assert client.webhooks.update(webhook.id, display_name="Renamed", **settings).data.display_name == "Renamed"
    assert [found.id for found in client.webhooks.list(page=1, page_size=10)] == [webhook.id]
    assert client.webhooks.retrieve(webhook.id).data.is_active
    assert client.webhooks.list_event_types().data.event_types
    assert client.webhooks.rotate_secret(webhook.id).data.signing_secret != webhook.signing_secret

    sent = client.messages.send(to=["+15555550101"], template={"name": "reminder"}, idempotency_key="k")
    message_id = sent.data.recipients[0].message_id
    await_delivery("message.failed")
    assert client.messages.retrieve_status(message_id).data.status == "FAILED"
    assert client.messages.retrieve_activities(message_id).data.activities[0].reason_code == "DELIVERY_013"
    print("STOP", file=emulator.stdin, flush=True)
    await_delivery("contact.opt_out")
    assert client.webhooks.test(webhook.id, event_type="message.read").data.success

    rows = list(client.webhooks.list_events(webhook.id, page=1, page_size=2))
    names = [row.event_data.event.split(".")[1] for row in reversed(rows)]
    assert names == ["queued", "routed", "sent", "failed", "received", "opt_out", "read"], names
    try:
        client.messages.send(to=["0142"], text="hello")
        raise AssertionError("a bad number was accepted")
    except sent_dm.BadRequestError as error:
        assert "VALIDATION_002" in str(error)
    assert client.webhooks.toggle_status(webhook.id, is_active=False).data.is_active is False
    client.webhooks.delete(webhook.id)
    print(f"sentdm {sent_dm.__version__} works against the emulator")


command = [sys.argv[1], "emulate", "--port", "0", "--json"]
with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
    try:
        main(process)
    finally:
        process.terminate()
