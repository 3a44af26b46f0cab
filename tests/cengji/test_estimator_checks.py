import pytest
from sklearn.utils import estimator_checks

from explorer import Cengji


@estimator_checks.parametrize_with_checks([Cengji()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


# scikit-learn leaves out nearly all checks for an estimator of images, even these, which need no table.
@pytest.mark.parametrize(
    "check",
    [
        "check_do_not_raise_errors_in_init_or_set_params",
        "check_estimator_repr",
        "check_estimator_tags_renamed",
        "check_estimators_unfitted",
        "check_get_params_invariance",
        "check_mixin_order",
        "check_no_attributes_set_in_init",
        "check_parameters_default_constructible",
        "check_set_params",
        "check_valid_tag_types",
    ],
)
def test_checks_that_need_no_table(check):
    getattr(estimator_checks, check)("Cengji", Cengji())
