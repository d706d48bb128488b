import pytest

from provision.azure.sign_in_settings import choose_sign_in
from provision.model.problems import BadInput


def environment(*names):
    return dict.fromkeys(names, "x")


AZURE, ARM = ("AZURE_CLIENT_ID", "AZURE_TENANT_ID"), ("ARM_CLIENT_ID", "ARM_TENANT_ID")
GITHUB = ("ACTIONS_ID_TOKEN_REQUEST_TOKEN", "ACTIONS_ID_TOKEN_REQUEST_URL")


@pytest.mark.parametrize(
    ("names", "asked", "method", "proof"),
    [
        ((), "auto", "cli", ""),
        (("AZURE_TENANT_ID", "IDENTITY_ENDPOINT", "ARM_USE_MSI", *GITHUB), "auto", "cli", ""),
        ((*AZURE, *ARM, "AZURE_CLIENT_SECRET", "ARM_CLIENT_SECRET"), "auto", "secret", "AZURE_CLIENT_SECRET"),
        ((*AZURE, *ARM, "AZURE_CLIENT_SECRET", "ARM_OIDC_TOKEN"), "oidc", "oidc", "ARM_OIDC_TOKEN"),
        ((*ARM, *GITHUB), "auto", "oidc", GITHUB[0]),
        ((*AZURE, "AZURE_CLIENT_SECRET"), "cli", "cli", ""),
        (("AZURE_CLIENT_ID",), "managed-identity", "managed-identity", ""),
    ],
)
def test_the_choice(names, asked, method, proof):
    settings = choose_sign_in(environment(*names), asked)

    assert (settings.method, settings.proof) == (method, proof)


@pytest.mark.parametrize(
    ("names", "asked", "said"),
    [
        (("ARM_CLIENT_ID", "ARM_CLIENT_SECRET"), "auto", "ARM_CLIENT_SECRET is set, but not ARM_TENANT_ID."),
        (AZURE, "auto", "AZURE_CLIENT_ID is set, but nothing to sign in with: AZURE_CLIENT_SECRET, "),
        ((*ARM, "ARM_OIDC_REQUEST_TOKEN"), "auto", "but not ARM_OIDC_REQUEST_URL"),
        ((), "certificate", "--auth certificate finds none of its variables set"),
    ],
)
def test_half_set_variables_never_fall_back_to_the_cli(names, asked, said):
    with pytest.raises(BadInput, match=said):
        choose_sign_in(environment(*names), asked)


def test_a_half_set_family_beside_a_whole_one_is_a_warning():
    settings = choose_sign_in(environment("AZURE_CLIENT_ID", *ARM, "ARM_CLIENT_SECRET"))

    assert (settings.proof, [warning.code for warning in settings.warnings]) == (
        "ARM_CLIENT_SECRET",
        ["sign-in-half-set"],
    )


def test_an_empty_variable_is_unset():
    assert choose_sign_in({"AZURE_CLIENT_ID": "", "AZURE_CLIENT_SECRET": ""}).method == "cli"
