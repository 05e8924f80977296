"""The OHIF viewer in a browser, over Orthanc's DICOMweb, all on loopback. ``scripts/fetch-ohif`` brings the viewer."""

import http.client
import json
import threading
from contextlib import closing, contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from support.peers import LOOPBACK, run_orthanc

BUILT = Path(__file__).parents[2] / ".ohif"
_PLUGIN = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")
_ROOT = "/dicom-web"
# It takes the place of the package's own, which names a public server.
_CONFIG = {
    "routerBasename": None,
    "extensions": [],
    "modes": [],
    "maxNumberOfWebWorkers": 1,
    "investigationalUseDialog": {"option": "never"},
    "showErrorDetails": "always",
    "defaultDataSourceName": "pacs",
    "dataSources": [
        {
            "namespace": "@ohif/extension-default.dataSourcesModule.dicomweb",
            "sourceName": "pacs",
            "configuration": {
                **dict.fromkeys(["wadoUriRoot", "qidoRoot", "wadoRoot"], _ROOT),
                **dict.fromkeys(["imageRendering", "thumbnailRendering"], "wadors"),
                "enableStudyLazyLoad": True,
                "omitQuotationForMultipartRequest": True,
                "bulkDataURI": {"enabled": True},
            },
        }
    ],
}

# What is on the screen: the image, and each drawn line and label. Lines are given in the patient's space.
_SHOWN = """() => {
    const viewport = window.cornerstone?.getEnabledElements()[0]?.viewport
    const imageId = viewport?.csImage?.imageId
    if (!imageId || imageId !== viewport.getCurrentImageId() || viewport.viewportStatus !== 'rendered') return null
    // As a move of the mouse does: OHIF does not redraw when it learns late which annotations belong to the SR.
    window.cornerstoneTools.utilities.triggerAnnotationRender(viewport.element)
    const drawn = selector => [...viewport.element.querySelectorAll(`svg.svg-layer ${selector}`)]
    const numbers = text => text.match(/-?[\\d.]+(e-?\\d+)?/g).map(Number)
    const points = xy => xy.flatMap((x, i) => i % 2 ? [] : [[...viewport.canvasToWorld([x, xy[i + 1]])]])
    return {
        instance: imageId.match(/instances\\/([\\d.]+)/)[1],
        frame: Number(imageId.match(/frames\\/(\\d+)/)[1]),
        lines: drawn(':is(polyline, path)').map(e => points(numbers(e.getAttribute('points') ?? e.getAttribute('d')))),
        labels: drawn('text').map(text => [...text.children].map(line => line.textContent)),
    }
}"""


class _Site(SimpleHTTPRequestHandler):
    """The viewer's files and Orthanc's DICOMweb under one origin."""

    def do_GET(self):
        with suppress(ConnectionError):  # The browser left the page.
            if self.path.startswith(_ROOT):
                self._relay()
            elif self.path == "/app-config.js":
                self._reply(200, "text/javascript", f"window.config = {json.dumps(_CONFIG)}".encode())
            else:
                self.path = "/index.html" if self.path.startswith("/viewer") else self.path
                super().do_GET()

    def _relay(self):
        with closing(http.client.HTTPConnection(LOOPBACK, self.server.orthanc_port, timeout=120)) as orthanc:
            orthanc.request("GET", self.path, headers={name: self.headers[name] for name in ("Accept", "Host")})
            response = orthanc.getresponse()
            self._reply(response.status, response.getheader("Content-Type", ""), response.read())

    def _reply(self, status, content_type, body):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@contextmanager
def run_ohif(folder):
    """An empty Orthanc, and the address of a viewer that reads from it."""
    if not (BUILT / "index.html").exists():
        pytest.skip("needs the OHIF viewer: scripts/fetch-ohif")
    if not _PLUGIN.exists():
        pytest.skip("needs Orthanc's DICOMweb: apt-get install orthanc-dicomweb")
    with (
        run_orthanc(folder, Plugins=[str(_PLUGIN)], SyncStorageArea=False) as orthanc,
        ThreadingHTTPServer((LOOPBACK, 0), partial(_Site, directory=BUILT)) as server,
    ):
        server.orthanc_port = orthanc.http_port
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield orthanc, f"http://{LOOPBACK}:{server.server_port}"
        finally:
            server.shutdown()


class Viewer:
    """OHIF in a Playwright page, worked as a reader does. ``errors`` holds what went wrong in it."""

    def __init__(self, page, address):
        self.page = page
        self.address = address
        self.errors = []
        page.add_init_script("localStorage.setItem('shownTours', '[\"basicViewerTour\"]')")
        page.on("pageerror", lambda error: self.errors.append(error.message))
        page.on("console", lambda message: message.type == "error" and self.errors.append(message.text))

    def open_study(self, uid):
        self.errors.clear()
        self.page.goto(f"{self.address}/viewer?StudyInstanceUIDs={uid}")
        self.wait_for("shown => shown")

    def open_series(self, number):
        self.page.locator(f"[data-cy^=study-browser-thumbnail][data-series='{number}']").dblclick()

    def wait_for(self, condition):
        """What is on the screen, once a JavaScript function of it holds. It fails at once if the viewer does."""
        script = f"""() => {{
            const shown = ({_SHOWN})(), text = document.body.innerText
            return text.includes('Something went wrong') ? {{crash: text}} : ({condition})(shown, text) && {{shown}}
        }}"""
        found = self.page.wait_for_function(script, polling=100).json_value()
        assert "crash" not in found, (found, self.errors)
        return found["shown"]
