/* String helpers. */
#include "core/base/text.h"

#include <ctype.h>
#include <locale.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

fx_label fx_label_printf(const char *fmt, ...)
{
    fx_label label;
    va_list args;
    va_start(args, fmt);
    vsnprintf(label.text, sizeof label.text, fmt, args);
    va_end(args);
    return label;
}

fx_label fx_label_lower(const char *text)
{
    fx_label lower = fx_label_printf("%s", text);
    for (char *letter = lower.text; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    return lower;
}

void fx_line_add(fx_line *line, const char *separator, const char *fmt, ...)
{
    size_t used = strlen(line->text);
    snprintf(line->text + used, sizeof line->text - used, "%s", used ? separator : "");
    used = strlen(line->text);
    va_list args;
    va_start(args, fmt);
    vsnprintf(line->text + used, sizeof line->text - used, fmt, args);
    va_end(args);
}

const char *fx_environment(const char *name)
{
    const char *value = getenv(name);
    return value && value[0] ? value : NULL;
}

bool fx_starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool fx_ends_with(const char *text, const char *suffix)
{
    size_t length = strlen(text), tail = strlen(suffix);
    return length >= tail && fx_streq(text + length - tail, suffix);
}

bool fx_word_in(const char *word, const char *words)
{
    while (*words) {
        size_t length = strcspn(words, " ");
        if (strncmp(word, words, length) == 0 && word[length] == '\0')
            return true;
        words += length + (words[length] == ' ');
    }
    return false;
}

uint32_t fx_utf8_take(fx_cursor *cursor)
{
    static const uint32_t least[] = {0, 0x80, 0x800, 0x10000};
    uint32_t lead = (uint32_t)fx_take_number(cursor, 1);
    if (lead < 0x80)
        return lead;
    size_t more = lead >= 0xf0 ? 3 : lead >= 0xe0 ? 2 : 1;
    if (lead < 0xc0 || lead > 0xf4 || more > cursor->left)
        return FX_NOT_UTF8;

    uint32_t point = lead & (0x3fU >> more);
    for (size_t i = 0; i < more; i++) {
        if ((cursor->data[i] & 0xc0) != 0x80)
            return FX_NOT_UTF8;
        point = point << 6 | (cursor->data[i] & 0x3f);
    }
    if (point < least[more] || point > 0x10ffff || (point >= 0xd800 && point <= 0xdfff))
        return FX_NOT_UTF8;
    fx_take(cursor, more);
    return point;
}

bool fx_utf8_valid(fx_span text)
{
    for (fx_cursor cursor = fx_cursor_over(text); cursor.left;)
        if (fx_utf8_take(&cursor) == FX_NOT_UTF8)
            return false;
    return true;
}

void fx_utf8_append(fx_buf *buf, uint32_t code_point)
{
    static const uint8_t lead[] = {0, 0xc0, 0xe0, 0xf0};
    unsigned more = code_point < 0x80 ? 0 : code_point < 0x800 ? 1 : code_point < 0x10000 ? 2 : 3;
    fx_buf_number(buf, lead[more] | code_point >> 6 * more, 1);
    while (more--)
        fx_buf_number(buf, 0x80 | (code_point >> 6 * more & 0x3f), 1);
}

/* A program that embeds libfx may have chosen a decimal comma. */
static double read_decimal(const char *text, char **end)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return strtod(text, end);
    double value = strtod_l(text, end, plain);
    freelocale(plain);
    return value;
}

bool fx_parse_number(const char *text, double *value)
{
    char *end;
    *value = read_decimal(text, &end);
    return end != text && !*end && !text[strspn(text, "0123456789+-.eE")] && isfinite(*value);
}

/* Fills `digits` with the fewest that identify `value`; returns the exponent of the first. */
static int shortest_digits(double value, char digits[static 20])
{
    char text[40];
    for (int precision = 0; precision < 17; precision++) {
        snprintf(text, sizeof text, "%.*e", precision, value);
        if (strtod(text, NULL) == value)
            break;
    }
    const char *at = text;
    for (; *at != 'e'; at++)
        if (isdigit((unsigned char)*at))
            *digits++ = *at;
    *digits = '\0';
    return (int)strtol(at + 1, NULL, 10);
}

fx_label fx_format_double(double value)
{
    static const char zeros[] = "0000000000000000";
    const char *sign = signbit(value) ? "-" : "";
    if (!isfinite(value))
        return isnan(value) ? fx_label_printf("nan") : fx_label_printf("%sinf", sign);

    char digits[20] = "";
    int exponent = shortest_digits(value, digits), count = (int)strlen(digits);
    if (exponent < -4 || exponent >= 16)
        return fx_label_printf("%s%c%s%se%+03d", sign, digits[0], count > 1 ? "." : "", digits + 1,
                               exponent);
    if (exponent < 0)
        return fx_label_printf("%s0.%.*s%s", sign, -exponent - 1, zeros, digits);
    if (count <= exponent + 1)
        return fx_label_printf("%s%s%.*s.0", sign, digits, exponent + 1 - count, zeros);
    return fx_label_printf("%s%.*s.%s", sign, exponent + 1, digits, digits + exponent + 1);
}

fx_label fx_format_number(double value)
{
    fx_label label = fx_format_double(value);
    if (fx_ends_with(label.text, ".0"))
        label.text[strlen(label.text) - 2] = '\0';
    return label;
}

enum { LONGEST_WORD = 127 };

static bool same_letter(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* Insertions, deletions, replacements and swaps of neighbours, ignoring case. */
static size_t edit_distance(const char *a, size_t a_length, const char *b, size_t b_length)
{
    size_t rows[3][LONGEST_WORD + 1] = {{0}};
    for (size_t i = 0; i <= a_length; i++) {
        size_t *row = rows[i % 3];
        const size_t *above = rows[(i + 2) % 3], *two_above = rows[(i + 1) % 3];
        for (size_t j = 0; j <= b_length; j++) {
            if (i == 0 || j == 0) {
                row[j] = i + j;
                continue;
            }
            size_t replace = above[j - 1] + !same_letter(a[i - 1], b[j - 1]);
            row[j] = FX_MIN(replace, FX_MIN(above[j], row[j - 1]) + 1);
            if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) &&
                same_letter(a[i - 2], b[j - 1]))
                row[j] = FX_MIN(row[j], two_above[j - 2] + 1);
        }
    }
    return rows[a_length % 3][b_length];
}

void fx_suggest(fx_suggestion *suggestion, const char *candidate)
{
    size_t typed = strlen(suggestion->word), length = strlen(candidate);
    if (typed > LONGEST_WORD || length > LONGEST_WORD)
        return;
    size_t distance = edit_distance(suggestion->word, typed, candidate, length);
    size_t allowed = FX_MIN(FX_MAX(typed, length) / 3, (size_t)3);
    if (distance <= allowed && (!suggestion->best || distance < suggestion->distance)) {
        suggestion->best = candidate;
        suggestion->distance = distance;
    }
}
