/* Comments that silence rules: "# fx: ignore" for all, and "# fx: ignore[a, b]" for those named. */
#include <strings.h>

#include "plans/check/check.h"

static const char marker[] = "# fx: ignore";

/* The first comment of a line that is meant for fx, however it is spelt. */
static const char *find_comment(const char *line)
{
    for (const char *at = line; *(at += strcspn(at, "#\n")) == '#'; at++) {
        const char *word = at + 1 + strspn(at + 1, " ");
        if (strncasecmp(word, "fx", 2) != 0)
            continue;
        word += 2 + strspn(word + 2, ": ");
        if (strncasecmp(word, "ignore", strlen("ignore")) == 0)
            return at;
    }
    return NULL;
}

static bool silence(fx_silencer *silencer, const char *name)
{
    for (size_t i = 0; i < FX_RULE_COUNT; i++)
        if (fx_streq(name, fx_rules[i].name))
            return silencer->rules[i] = true;
    return false;
}

fx_silencer fx_read_silencer(const char *line)
{
    fx_silencer silencer = {.comment = find_comment(line)};
    silencer.misspelt = silencer.comment;
    if (!silencer.comment || !fx_starts_with(silencer.comment, marker))
        return silencer;

    const char *at = silencer.comment + strlen(marker);
    if (strchr("#\n", at[strspn(at, " \t")])) {
        for (size_t i = 0; i < FX_RULE_COUNT; i++)
            silencer.rules[i] = true;
        silencer.misspelt = false;
        return silencer;
    }
    if (!strchr("[= ", *at))
        return silencer;
    /* Without brackets, what follows the names may be a reason. */
    bool in_brackets = at[strspn(at, " ")] == '[', names_any = false;
    for (size_t length; (length = strcspn(at += strspn(at, "[=, "), "], \t\n")); at += length) {
        fx_label name = fx_label_printf("%.*s", (int)length, at);
        if (silence(&silencer, name.text))
            names_any = true;
        else if (!silencer.unknown.text[0] && in_brackets)
            silencer.unknown = name;
    }
    silencer.misspelt = !names_any || silencer.unknown.text[0];
    return silencer;
}

static void report_misspelt(fx_check *c, const fx_silencer *silencer, fx_mark at)
{
    if (!silencer->unknown.text[0]) {
        fx_add_finding(c, FX_WARNING, FX_RULE_BAD_SILENCER, at, "write '# fx: ignore[RULE]'",
                       "fx cannot read this comment, so it silences nothing");
        return;
    }
    fx_label lower = fx_label_lower(silencer->unknown.text);
    fx_suggestion nearest = {.word = lower.text};
    for (size_t i = 0; i < FX_RULE_COUNT; i++)
        fx_suggest(&nearest, fx_rules[i].name);
    fx_add_finding(c, FX_WARNING, FX_RULE_BAD_SILENCER, at,
                   fx_check_suggest(c, &nearest, "a finding ends with its rule, in brackets"),
                   "there is no rule '%s' to silence", silencer->unknown.text);
}

void fx_check_silencers(fx_check *c, const fx_source *source)
{
    const char *line = source->text;
    for (uint32_t number = 1; *line; number++) {
        const char *end = line + strcspn(line, "\n");
        fx_silencer silencer = fx_read_silencer(line);
        if (silencer.misspelt) {
            size_t before = fx_count_characters(line, (size_t)(silencer.comment - line));
            size_t length = fx_count_characters(line, (size_t)(end - line)) - before;
            fx_mark at = {source, number, (uint32_t)before + 1, (uint32_t)length};
            report_misspelt(c, &silencer, at);
        }
        line = end + (*end == '\n');
    }
}
