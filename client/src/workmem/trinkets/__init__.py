"""Small managers that each keep one piece of the prompt up to date."""

from workmem.trinkets.base import Trinket
from workmem.trinkets.clock import TimeManager
from workmem.trinkets.status import SystemStatusManager
from workmem.trinkets.user_info import UserInfoManager

__all__ = ["SystemStatusManager", "TimeManager", "Trinket", "UserInfoManager"]
