from waferscreen.runtime.recent import RecentExamination


def test_an_examination_is_kept_until_another_wafer_is_opened_or_nobody_looks():
    recent, brief = RecentExamination(), RecentExamination(lifetime_seconds=0)
    first = recent.get("a", object)
    recent.forget_if_idle()
    assert recent.get("a", object) is first
    assert first not in (recent.get("b", object), recent.get("a", object))

    first = brief.get("a", object)
    brief.forget_if_idle()
    assert brief.get("a", object) is not first
