import selectors
import socket

from huggingface_hub import constants

from tellwhy.modeling.models import ModelRef


def test_a_huge_timeout_reaches_the_client_as_one_that_a_socket_can_wait_for(tmp_path, monkeypatch):
    def download(*args, **kwargs):
        with selectors.DefaultSelector() as selector, socket.socket() as unconnected:
            selector.register(unconnected, selectors.EVENT_WRITE)  # ready at once
            selector.select(constants.HF_HUB_ETAG_TIMEOUT)
        return tmp_path / "commit/config.json"

    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert ModelRef.locate("owner/model").revision == "commit"
