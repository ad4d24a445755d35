"""Signing in, and framing by another site."""

from tests.cli.run.page.harness import TOKEN, VIEWING_TOKEN


def test_sign_in_screen_accepts_only_a_valid_token(page, site):
    page.open_screen(site.url, token=None)
    page.fill_field("token", "not the right token")
    page.click_control("Sign in", "form")
    page.wait_for_text("not right")
    page.check_screen("sign-in")
    page.fill_field("token", TOKEN)
    page.click_control("Sign in", "form")
    page.wait_for_text("Setup", "FPS")
    assert page.driver.current_url == site.url
    page.click_control("Sign out")
    page.wait_for_text("Token")


def test_viewing_token_in_the_query_opens_only_the_viewing_screens(page, site):
    page.open_screen(site.url, token=None)
    page.driver.get(f"{site.url}?token={VIEWING_TOKEN}")
    page.wait_for_text("FPS")
    assert page.driver.current_url == site.url
    assert page.find_element("nav").text.split() == ["Live", "Visits"]


def test_web_ui_renders_only_in_a_frame_of_the_named_origin(page, site):
    def open_frame(camera_name):
        page.driver.get(site.cameras[camera_name].settings_url)
        script = """const [src, onload] = arguments;
            document.body.append(Object.assign(document.createElement('iframe'), {src, onload}))"""
        page.driver.execute_async_script(script, f"{site.url}?token={VIEWING_TOKEN}")
        page.driver.switch_to.frame(0)

    open_frame("front")
    page.wait_for_text("FPS")
    open_frame("back")
    assert page.evaluate_expression("location.origin") != site.url.rstrip("/")
    assert all("frame-ancestors" in error for error in page.get_script_errors())
