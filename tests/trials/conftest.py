from tests.support.projects import project  # noqa: F401
from tests.support.scratches import may_mount  # noqa: F401
