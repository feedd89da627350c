"""What images, audio and files in a message cost. Providers charge for what they show, not for their base64.

The figures are rough, and meant to be on the high side. A caller who knows better gives `tokens`.
"""

from typing import Any

# Providers scale a large image down to about this.
IMAGE_TOKENS = 1600
LOW_DETAIL_TOKENS = 85
_BYTES_PER_TOKEN = {"audio": 400, "wav": 2000, "text": 3, "file": 40}

_KINDS = {
    **dict.fromkeys(("image", "image_url", "input_image", "image_file", "computer_screenshot"), "image"),
    **dict.fromkeys(("audio", "audio_url", "input_audio", "output_audio"), "audio"),
    **dict.fromkeys(("file", "input_file", "document", "video", "video_url"), "file"),
}
# Where a part keeps its details, if not at its top.
_HOLDERS = (
    "source",
    "image_url",
    "input_audio",
    "audio_url",
    "video_url",
    "file",
    "inline_data",
    "inlineData",
)
_DATA = ("data", "file_data", "base64", "url", "image_url")
_FORMATS = ("media_type", "mime_type", "mimeType", "format")


def media_tokens(part: dict[str, Any]) -> int | None:
    """None if the part is not media."""
    label = part.get("type")
    kind = _KINDS.get(label) if isinstance(label, str) else None
    if kind is None and "inline_data" not in part and "inlineData" not in part:
        return None
    details = part
    for holder in _HOLDERS:
        if isinstance(part.get(holder), dict):
            details = part[holder]
    # A document given as text is text.
    if details.get("type") in ("text", "content"):
        return None
    data = _first_text(details, _DATA)
    form = data[5:40] if data.startswith("data:") else _first_text(details, _FORMATS)
    if kind == "image" or form.startswith("image/"):
        return LOW_DETAIL_TOKENS if details.get("detail") == "low" else IMAGE_TOKENS
    size = len(data) * 3 // 4
    if kind == "audio" or form.startswith("audio/"):
        inline = data and not data.startswith("http")
        return 32 + size // _BYTES_PER_TOKEN["wav" if "wav" in form else "audio"] if inline else IMAGE_TOKENS
    if form.startswith("text/") and data and not data.startswith("http"):
        return 32 + size // _BYTES_PER_TOKEN["text"]
    # A page is shown to the model as an image and as text.
    return IMAGE_TOKENS + size // _BYTES_PER_TOKEN["file"]


def _first_text(part: dict[str, Any], fields: tuple[str, ...]) -> str:
    return next((value for field in fields if isinstance(value := part.get(field), str)), "")
