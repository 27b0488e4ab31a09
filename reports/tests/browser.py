"""Headless Chromium, on pages in files."""

import json
import shutil
import time

from selenium import webdriver
from selenium.webdriver.common.by import By

CHROMIUM = shutil.which("chromium")
DRIVER = shutil.which("chromedriver")


class Browser:
    def __init__(self, downloads, scripts=True):
        options = webdriver.ChromeOptions()
        options.binary_location = CHROMIUM
        # Chromium's sandbox does not start for root, or in most containers.
        for flag in ("--headless", "--no-sandbox", "--disable-dev-shm-usage", "--disable-gpu"):
            options.add_argument(flag)
        options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND")
        preferences = {
            "download.default_directory": str(downloads),
            "profile.default_content_setting_values.automatic_downloads": 1,
            "profile.managed_default_content_settings.javascript": 1 if scripts else 2,
        }
        options.add_experimental_option("prefs", preferences)
        options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
        # With the driver named, Selenium does not go looking for one.
        self.driver = webdriver.Chrome(options, webdriver.ChromeService(DRIVER))
        self._downloads = downloads

    def open(self, path, width=1200, height=900):
        self.driver.get("about:blank")
        self.errors()
        self.requests()
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        self.driver.get(path.as_uri())

    def one(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        """Of the elements that are in sight."""
        found = self.driver.find_elements(By.CSS_SELECTOR, selector)
        return [element.text for element in found if element.is_displayed()]

    def control(self, section, label):
        path = f"//*[@id='{section}']//*[self::button or self::a][normalize-space()='{label}']"
        return self.driver.find_element(By.XPATH, path)

    def evaluate(self, expression):
        return self.driver.execute_script(f"return {expression}")

    def errors(self):
        """What the console has shown since the last call."""
        return [entry["message"] for entry in self.driver.get_log("browser")]

    def requests(self):
        """What has been asked for since the last call, apart from data in the page itself."""
        events = [json.loads(e["message"])["message"] for e in self.driver.get_log("performance")]
        sent = [e["params"] for e in events if e["method"] == "Network.requestWillBeSent"]
        urls = [parameters["request"]["url"] for parameters in sent]
        return [url for url in urls if not url.startswith(("data:", "blob:"))]

    def downloaded(self, name):
        path, deadline = self._downloads / name, time.monotonic() + 60
        while not (path.exists() and path.stat().st_size) and time.monotonic() < deadline:
            time.sleep(0.05)
        content = path.read_bytes()
        path.unlink()
        return content
