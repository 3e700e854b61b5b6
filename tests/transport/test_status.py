import pickle

import pytest
from grpclib.const import Status

from tfclient import errors
from tfclient._transport.status import from_status, is_duplicate


@pytest.mark.parametrize("status", [status for status in Status if status.value])
def test_each_status_code_has_its_class(status):
    error = from_status(status.value, "why")
    assert type(error).__name__ == status.name.title().replace("_", "")
    assert str(pickle.loads(pickle.dumps(error))) == "why"


def test_the_log_tail_of_other_steps_is_cut_off_before_matching():
    text = (
        "bad input\n\t [[{{node dense/MatMul}}]]\n=====\nRecent warning and error logs:\n"
        "  The same RunGraph (Worker) request was received twice. {{node other}}"
    )
    error = from_status(errors.Aborted.code, text)
    assert (str(error), error.node) == ("bad input (node dense/MatMul)", "dense/MatMul")
    assert not is_duplicate(error)


def test_a_duplicate_does_not_echo_its_feeds():
    text = 'The same RunGraph (Worker) request was received twice. send { tensor_content: "pin" }'
    error = from_status(errors.Aborted.code, text)
    assert is_duplicate(error)
    assert "pin" not in repr(error)
