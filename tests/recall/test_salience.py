def test_particulars_outlast_chatter(chat):
    chat.configure(max_items=3, eviction="attention", auto_importance=True)
    facts = ["My flight BA117 to Lisbon leaves on Friday", "I am allergic to peanuts", "我明天3点飞往北京"]
    for text in [*facts, "ok thanks", "How are you doing today?", "好的", "Sounds good"]:
        last = chat.add(text)
    chat.delete(last.id)
    # A write's own note always stays, so one fact has made room for the chatter.
    assert len({item.content for item in chat.items()} & set(facts)) == 2


def test_a_repeat_is_worth_less_and_a_given_importance_stands(chat):
    chat.configure(auto_importance=True)
    first, again = (chat.add("The parcel went to the depot in Leeds") for _ in range(2))
    assert 0.1 <= again.importance < first.importance <= 0.9
    assert chat.add("ok", importance=0.95).importance == 0.95
