/* Tells which release of OpenFL a workspace is for. It reads as much of pip's syntax as that takes.
 */
#include "plans/release.h"

#include <stdlib.h>
#include <strings.h>

#include "core/base/outfile.h"
#include "core/base/path.h"
#include "plans/installed.h"
#include "plans/yaml/source.h"

static const char *after_blanks(const char *text)
{
    return text + strspn(text, " \t");
}

static fx_span pin_in_line(const char *line)
{
    const fx_span none = {(const uint8_t *)line, 0};
    const char *at = after_blanks(line);
    bool has_condition = line[strcspn(line, ";#\n")] == ';';
    if (has_condition || strncasecmp(at, "openfl", strlen("openfl")) != 0)
        return none;
    at = after_blanks(at + strlen("openfl"));
    if (*at == '[') {
        at += strcspn(at, "]\n");
        at = after_blanks(at + (*at == ']'));
    }
    bool is_compatible = fx_starts_with(at, "~=");
    if (!is_compatible && !fx_starts_with(at, "=="))
        return none;

    at = after_blanks(at + strspn(at, "~="));
    fx_span version = {(const uint8_t *)at, strcspn(at, " \t,\\#\n")};
    size_t dots = 0;
    for (size_t i = 0; i < version.size; i++)
        dots += at[i] == '.';
    bool frees_the_minor = is_compatible ? dots < 2 : dots == 1 && at[version.size - 1] == '*';
    return frees_the_minor ? none : version;
}

fx_span fx_requirements_pin(const char *text)
{
    for (;; text++) {
        fx_span version = pin_in_line(text);
        text += strcspn(text, "\n");
        if (version.size || !*text)
            return version;
    }
}

fx_label fx_requirements_version(fx_release release)
{
    return fx_label_printf("1.%d.*", release);
}

static fx_label label_of(fx_span version)
{
    return fx_label_printf("%.*s", (int)version.size, (const char *)version.data);
}

static fx_status read_if_any(fx_source *source, const char *workspace, fx_arena *arena,
                             fx_error *err)
{
    const char *path = fx_path_join(arena, workspace, FX_REQUIREMENTS);
    fx_mark failed_at = {0};
    *source = (fx_source){.path = path, .text = ""};
    if (!path)
        return fx_out_of_memory(err);
    if (!fx_path_is_file(path))
        return FX_OK;
    fx_status st = fx_source_read(source, path, arena, &failed_at, err);
    return fx_fail_at(err, st, failed_at);
}

fx_status fx_requirements_read(fx_label *version, const char *workspace, fx_arena *arena,
                               fx_error *err)
{
    fx_source source;
    FX_TRY(read_if_any(&source, workspace, arena, err));
    *version = label_of(fx_requirements_pin(source.text));
    return FX_OK;
}

fx_status fx_requirements_move(const char *workspace, fx_release release, bool *moved,
                               fx_arena *arena, fx_error *err)
{
    fx_source source;
    fx_release before;
    FX_TRY(read_if_any(&source, workspace, arena, err));
    fx_span pin = fx_requirements_pin(source.text);
    *moved = pin.size && !(fx_release_parse(label_of(pin).text, &before) && before == release);
    if (!*moved)
        return FX_OK;

    const char *version = (const char *)pin.data;
    int before_operator = (int)(version - source.text);
    while (strchr(" \t~=", source.text[before_operator - 1]))
        before_operator--;
    const char *text = fx_arena_printf(arena, "%.*s==%s%s", before_operator, source.text,
                                       fx_requirements_version(release).text, version + pin.size);
    if (!text)
        return fx_out_of_memory(err);
    return fx_write_file(source.path, (fx_outfile_options){.replace = true}, fx_span_of(text), err);
}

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
                                        [FX_RELEASE_REQUIRED] = ("from " FX_REQUIREMENTS),
                                        [FX_RELEASE_INSTALLED] = "as installed",
                                        [FX_RELEASE_GUESSED] = "inferred"};
    return texts[origin];
}

fx_status fx_release_find(fx_release *release, fx_release_origin *origin, const char *workspace,
                          fx_arena *arena, fx_error *err)
{
    *origin = *release ? FX_RELEASE_NAMED : FX_RELEASE_GUESSED;
    if (*release)
        return FX_OK;
    *release = FX_LATEST_RELEASE;

    fx_label version;
    FX_TRY(fx_requirements_read(&version, workspace, arena, err));
    fx_release_origin source = version.text[0] ? FX_RELEASE_REQUIRED : FX_RELEASE_INSTALLED;
    if (source == FX_RELEASE_INSTALLED) {
        fx_installed openfl;
        FX_TRY(fx_installed_find(&openfl, "openfl", arena, err));
        version = fx_label_printf("%s", openfl.version ? openfl.version : "");
    }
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
