/* Tells which release of OpenFL a workspace is for. */
#include "plans/release.h"

#include <stdlib.h>

#include "plans/installed.h"
#include "plans/requirements.h"

enum { MOST_MINOR_DIGITS = 4 }; /* Far more than OpenFL needs, and far from an overflow. */

bool fx_release_parse(const char *text, fx_release *release)
{
    const char *version = text + (text[0] == 'v');
    if (!fx_starts_with(version, "1."))
        return false;
    const char *minor = version + strlen("1.");
    size_t digits = strspn(minor, "0123456789");
    bool ends_there = minor[digits] == '\0' || minor[digits] == '.';
    if (digits == 0 || digits > MOST_MINOR_DIGITS || minor[0] == '0' || !ends_there)
        return false;
    *release = (fx_release)strtoul(minor, NULL, 10);
    return true;
}

const char *fx_release_origin_text(fx_release_origin origin)
{
    static const char *const texts[] = {[FX_RELEASE_NAMED] = "as given",
                                        [FX_RELEASE_REQUIRED] = "from " FX_REQUIREMENTS,
                                        [FX_RELEASE_INSTALLED] = "as installed",
                                        [FX_RELEASE_GUESSED] = "inferred"};
    return texts[origin];
}

static fx_status read_installed(fx_label *version, fx_error *err)
{
    fx_arena arena = {0};
    fx_installed openfl;
    fx_status st = fx_installed_find(&openfl, "openfl", &arena, err);
    if (st == FX_OK && openfl.version)
        *version = fx_label_printf("%s", openfl.version);
    fx_arena_release(&arena);
    return st;
}

fx_status fx_release_find(fx_release *release, fx_release_origin *origin, const char *workspace,
                          fx_error *err)
{
    *origin = *release ? FX_RELEASE_NAMED : FX_RELEASE_GUESSED;
    if (*release)
        return FX_OK;
    *release = FX_LATEST_RELEASE;

    fx_label version;
    FX_TRY(fx_requirements_read(&version, workspace, err));
    fx_release_origin source = version.text[0] ? FX_RELEASE_REQUIRED : FX_RELEASE_INSTALLED;
    if (source == FX_RELEASE_INSTALLED)
        FX_TRY(read_installed(&version, err));
    if (!version.text[0])
        return FX_OK;

    fx_release found;
    if (!fx_release_parse(version.text, &found) || found < FX_OLDEST_RELEASE ||
        found > FX_LATEST_RELEASE)
        return fx_fail_with_hint(
            err, FX_ERR_DATA, FX_HINT("update fx, or name a release with %s", fx_option("openfl")),
            "OpenFL is %s (%s), and this fx knows 1.%d to 1.%d", version.text,
            fx_release_origin_text(source), FX_OLDEST_RELEASE, FX_LATEST_RELEASE);
    *release = found;
    *origin = source;
    return FX_OK;
}
