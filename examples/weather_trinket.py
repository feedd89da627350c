"""A trinket of your own: the weather, refreshed every half hour. It runs offline.

python examples/weather_trinket.py
"""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

from workmem import Client, WorkingMemory
from workmem.trinkets import Trinket
from workmem_server import ManualClock, embedded


class Weather(Trinket):
    refresh_interval = timedelta(minutes=30)
    volatile = True

    def __init__(self, working_memory: WorkingMemory[Any], city: str, forecast: Callable[[str], str]) -> None:
        super().__init__(working_memory)
        self.city, self.forecast = city, forecast

    def generate_content(self) -> str:
        return f"Weather in {self.city}: {self.forecast(self.city)}"


def main() -> None:
    reports = ["4 °C, sleet", "6 °C, clearing"]

    def forecast(city: str) -> str:
        """Stands in for a weather service, which goes down after two reports."""
        if not reports:
            raise ConnectionError("the weather service is down")
        return reports.pop(0)

    clock = ManualClock()
    with embedded(clock) as server, Client(server.target) as client:
        memory = WorkingMemory(client.conversation("c-42"))
        weather = Weather(memory, "Oslo", forecast)

        def show(when: str) -> None:
            print(f"{when:<26}{[item.content for item in memory.get_items_by_category('weather')]}")

        memory.update_all_managers()
        show("first turn")
        memory.update_all_managers()
        show("next turn: not due")
        weather.update_working_memory(force=True)
        show("forced")
        weather.update_working_memory(force=True)
        show(f"after a {type(weather.last_error).__name__}")
        clock.advance(3600)
        show("the conversation expired")
        memory.update_all_managers()
        show("the user is back")


if __name__ == "__main__":
    main()
