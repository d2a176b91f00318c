"""AWS's errors in plain words, sorted into those worth waiting out and those that are final."""

from collections.abc import Iterator
from contextlib import contextmanager

from botocore import exceptions

from braket_evqkan.devices.executor import DeviceError, RejectedError, UnavailableError

_PASSING = {"ThrottlingException", "ServiceQuotaExceededException", "SlowDown"}
_SIGN_IN = (
    "Run `aws configure` or `aws sso login`, or set AWS_PROFILE. "
    "The devices 'local' and 'emulator:…' need no account."
)
_BAD_CREDENTIALS = {
    "ExpiredToken",
    "ExpiredTokenException",
    "InvalidAccessKeyId",
    "InvalidClientTokenId",
    "InvalidSignatureException",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
}
_NO_ACCESS = "Enable Amazon Braket and third-party devices in its console, and check your policy."
_FIXES = {
    "AccessDenied": _NO_ACCESS,
    "AccessDeniedException": _NO_ACCESS,
    "DeviceOfflineException": "The device is offline: try again later, or choose another.",
    "DeviceRetiredException": "The device is retired: choose another from `evqkan devices`.",
    "ResourceNotFoundException": "Check the ARN and its region: a QPU exists in one region only.",
    "NoSuchKey": "The result has been removed from S3: restore it, or pay again with --new-run.",
    **dict.fromkeys(_BAD_CREDENTIALS, f"Your credentials are wrong or have expired. {_SIGN_IN}"),
}
_SPENDING_LIMIT = (
    "This is your AWS account's own spending limit on the device, not max_cost: "
    "raise it in the Braket console."
)


@contextmanager
def plain_errors(action: str) -> Iterator[None]:
    """Turn boto3's errors into a `DeviceError` that says what `action` failed, and the fix."""
    try:
        yield
    except exceptions.ClientError as error:
        raise _explain(action, error) from error
    except (
        exceptions.ConnectionError,
        exceptions.HTTPClientError,
        exceptions.IncompleteReadError,
    ) as error:
        raise UnavailableError(
            f"Could not reach AWS to {action}: {error}. Check the network and the region."
        ) from error
    except (
        exceptions.NoCredentialsError,
        exceptions.PartialCredentialsError,
        exceptions.ProfileNotFound,
        exceptions.SSOError,
        exceptions.TokenRetrievalError,
    ) as error:
        raise DeviceError(f"No usable AWS credentials were found ({error}). {_SIGN_IN}") from error
    except exceptions.BotoCoreError as error:
        raise DeviceError(f"Could not {action}: {error}") from error


def _explain(action: str, error: exceptions.ClientError) -> DeviceError:
    code = error.response.get("Error", {}).get("Code", "")
    words = error.response.get("Error", {}).get("Message", "").rstrip(".")
    if failures := error.response.get("programSetValidationFailures"):
        words += f": {failures[0]}"
    reply = error.response.get("ResponseMetadata", {})
    if "spending limit" in words.lower():
        fix = _SPENDING_LIMIT
    elif code in _PASSING or reply.get("HTTPStatusCode", 0) >= 500:
        return UnavailableError(f"AWS could not {action} for now ({code}: {words}).")
    else:
        fix = _FIXES.get(code, "")
    message = f"AWS refused to {action} ({code}: {words}). {fix}".rstrip()
    return RejectedError(message, repeated=reply.get("RetryAttempts", 0) > 0)
