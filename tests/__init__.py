"""The tests, by subject. As a package they make pytest put the root of the checkout on the path."""

import pytest

pytest.register_assert_rewrite("tests.support")
