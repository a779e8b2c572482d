import pyarrow as pa
import pytest

from xdcf.data.catalogue.contacts import has_contacts, without_contacts

CONTACTS = [
    "seller77@example.com",
    "Ann.O'Neil+shop@mail.example.co.uk",
    "josé@ejemplo.es",
    "ann (at) example (dot) org",
    "ann at example dot com",
    "ann @ example.it",
    "@ann_lee",
    "https://example.test/a?b=1",
    "www.example.it",
    "bit.ly/3xYz",
    "my-shop.com",
    "415-555-0142",
    "(415) 555 0142",
    "+44 20 7946 0958",
    "06.12.34.56.78",
    "\uff10\uff13-\uff11\uff12\uff13\uff14-\uff15\uff16\uff17\uff18",
    "1-800-EXAMPLE",
    "4111 1111 1111 1111",
    "RMA483920",
    "12 Old Mill Road",
]
INNOCENT = [
    "I paid $1,299.99 in 2014 for a 10-46 set.",
    "Great.It works at 20000 Hz.Come back",
    "After 3 years on the road, 5 @ $2 each.",
    "The SM58 beats the AT2020 and/or the e835.",
]


@pytest.mark.parametrize("contact", CONTACTS)
def test_contact_details_are_removed_whole(contact):
    texts = pa.array([f"Try {contact}, today", f"请联系{contact}谢谢"])
    assert without_contacts(texts, "_").to_pylist() == ["Try _, today", "请联系_谢谢"]


def test_ordinary_numbers_and_marks_are_not_contact_details():
    assert has_contacts(pa.array(INNOCENT)).to_pylist() == [False] * len(INNOCENT)
