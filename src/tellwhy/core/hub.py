"""Settings of the Hugging Face Hub's client."""

_MAX_TIMEOUT_SECONDS = 7 * 24 * 3600


def limit_hub_timeouts() -> None:
    """People set a huge timeout to mean none, but poll(2) takes at most 2**31 milliseconds."""
    from huggingface_hub import constants

    for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        setattr(constants, name, min(getattr(constants, name), _MAX_TIMEOUT_SECONDS))
