"""Which deliveries are in trouble. The status, the console's list and a study's page all ask here."""

from mmga.scp.ledger.tables import DeliveryRow, DeliveryState

AWAITING_COMMITMENT = "storage commitment was asked, and the answer is awaited"
"""The one text in a delivery's ``error`` that is no failure."""
IS_FAILING = (DeliveryRow.state == DeliveryState.PENDING) & (DeliveryRow.error != AWAITING_COMMITMENT)
"""Its last try failed, and the node will try again."""
IS_GIVEN_UP = DeliveryRow.state == DeliveryState.EXPIRED
