"""One HTTP request to a server under test."""

import urllib.error
import urllib.request


def fetch(url, key=None, context=None, headers=()):
    """The status and the text. It never goes through a proxy."""
    headers = dict(headers) | ({"Authorization": f"Bearer {key}"} if key else {})
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
    )
    try:
        with opener.open(urllib.request.Request(url, headers=headers), timeout=30) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()
