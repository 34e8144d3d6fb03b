from tests.service.browser import api, browser, keyed, page  # noqa: F401  (the page's fixtures)
