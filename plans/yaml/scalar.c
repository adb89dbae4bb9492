/* Recognises and converts plain scalars. */
#include "plans/yaml/scalar.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>

#define DIGITS "0123456789"

enum { MAX_DIGITS = 4300 }; /* Python's own limit. */

static const char true_words[] = "yes Yes YES true True TRUE on On ON";
static const char false_words[] = "no No NO false False FALSE off Off OFF";

/* Each `skip` moves past what it matches, and says whether that was anything. */
static bool skip_one(const char **at, const char *set)
{
    bool matches = **at && strchr(set, **at);
    *at += matches;
    return matches;
}

static bool skip_all(const char **at, const char *set)
{
    size_t length = strspn(*at, set);
    *at += length;
    return length > 0;
}

/* One or more of ":59". */
static bool skip_sixties(const char **at)
{
    const char *start = *at;
    while (**at == ':' && isdigit((unsigned char)(*at)[1]))
        *at += (*at)[1] <= '5' && isdigit((unsigned char)(*at)[2]) ? 3 : 2;
    return *at != start;
}

static bool is_int(const char *at)
{
    skip_one(&at, "+-");
    if (skip_one(&at, "0")) {
        if (skip_one(&at, "b"))
            return skip_all(&at, "01_") && !*at;
        if (skip_one(&at, "x"))
            return skip_all(&at, DIGITS "abcdefABCDEF_") && !*at;
        skip_all(&at, "01234567_");
        return !*at;
    }
    if (!skip_one(&at, DIGITS))
        return false;
    skip_all(&at, DIGITS "_");
    skip_sixties(&at);
    return !*at;
}

static bool is_float(const char *at)
{
    if (fx_word_in(at, ".nan .NaN .NAN"))
        return true;
    bool has_sign = skip_one(&at, "+-"), sixties = false;
    if (fx_word_in(at, ".inf .Inf .INF"))
        return true;
    if (skip_one(&at, DIGITS)) {
        skip_all(&at, DIGITS "_");
        sixties = skip_sixties(&at);
        if (!skip_one(&at, "."))
            return false;
    } else if (has_sign || !skip_one(&at, ".") || !skip_one(&at, DIGITS)) {
        return false;
    }
    skip_all(&at, DIGITS "_");
    if (!sixties && skip_one(&at, "eE") && !(skip_one(&at, "+-") && skip_all(&at, DIGITS)))
        return false;
    return !*at;
}

typedef struct {
    int year, month, day, hour, minute, second, microsecond, offset_minutes;
    bool has_time, has_zone, west;
} timestamp;

static bool take_digits(const char **at, int least, int most, int *value)
{
    int count = 0;
    for (*value = 0; count < most && isdigit((unsigned char)**at); count++)
        *value = *value * 10 + (*(*at)++ - '0');
    return count >= least;
}

static bool parse_zone(const char *at, timestamp *t)
{
    int hours = 0, minutes = 0;
    t->has_zone = *at;
    skip_all(&at, " \t");
    t->west = *at == '-';
    if (t->has_zone && !skip_one(&at, "Z") &&
        !(skip_one(&at, "+-") && take_digits(&at, 1, 2, &hours) &&
          (!skip_one(&at, ":") || take_digits(&at, 2, 2, &minutes))))
        return false;
    t->offset_minutes = 60 * hours + minutes;
    return !*at;
}

static bool parse_timestamp(const char *text, timestamp *t)
{
    const char *at = text;
    *t = (timestamp){0};
    if (!(take_digits(&at, 4, 4, &t->year) && skip_one(&at, "-") &&
          take_digits(&at, 1, 2, &t->month) && skip_one(&at, "-") &&
          take_digits(&at, 1, 2, &t->day)))
        return false;
    if (!*at)
        return at - text == sizeof "2000-01-01" - 1;
    t->has_time = true;
    if (!((skip_one(&at, "Tt") || skip_all(&at, " \t")) && take_digits(&at, 1, 2, &t->hour) &&
          skip_one(&at, ":") && take_digits(&at, 2, 2, &t->minute) && skip_one(&at, ":") &&
          take_digits(&at, 2, 2, &t->second)))
        return false;
    if (skip_one(&at, ".")) {
        for (int place = 100000; isdigit((unsigned char)*at); place /= 10)
            t->microsecond += place * (*at++ - '0');
    }
    return parse_zone(at, t);
}

fx_node_kind fx_scalar_kind(const char *text)
{
    timestamp unused;
    if (!text[0] || fx_word_in(text, "~ null Null NULL"))
        return FX_NODE_NULL;
    if (fx_word_in(text, true_words) || fx_word_in(text, false_words))
        return FX_NODE_BOOL;
    if (is_float(text))
        return FX_NODE_FLOAT;
    if (is_int(text))
        return FX_NODE_INT;
    return parse_timestamp(text, &unused) ? FX_NODE_TIMESTAMP : FX_NODE_TEXT;
}

static bool format_timestamp(const char *text, fx_buf *out)
{
    static const int days[] = {0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
    timestamp t;
    if (!parse_timestamp(text, &t) || t.year < 1 || t.month < 1 || t.month > 12)
        return false;
    bool leap = t.month == 2 && t.year % 4 == 0 && (t.year % 100 != 0 || t.year % 400 == 0);
    fx_buf_printf(out, "%04d-%02d-%02d", t.year, t.month, t.day);
    if (t.has_time)
        fx_buf_printf(out, " %02d:%02d:%02d", t.hour, t.minute, t.second);
    if (t.microsecond)
        fx_buf_printf(out, ".%06d", t.microsecond);
    if (t.has_zone)
        fx_buf_printf(out, "%c%02d:%02d", t.west && t.offset_minutes ? '-' : '+',
                      t.offset_minutes / 60, t.offset_minutes % 60);
    return t.day >= 1 && t.day <= days[t.month] + leap && t.hour < 24 && t.minute < 60 &&
           t.second < 60 && t.offset_minutes < 24 * 60;
}

/* Python's integers have no limit, so this one is kept as decimal digits, lowest first. */
typedef struct {
    uint8_t digits[2 * MAX_DIGITS];
    size_t count;
} big_number;

static void multiply_add(big_number *n, unsigned factor, unsigned carry)
{
    for (size_t i = 0; i < n->count || carry; i++, carry /= 10) {
        carry += i < n->count ? n->digits[i] * factor : 0;
        n->digits[i] = (uint8_t)(carry % 10);
        n->count = FX_MAX(n->count, i + 1);
    }
}

static bool format_int(const char *at, fx_buf *out)
{
    if (!is_int(at) || strlen(at) > MAX_DIGITS)
        return false;
    bool negative = *at == '-', any = false;
    skip_one(&at, "+-");
    unsigned base = at[0] != '0' ? 10 : at[1] == 'x' ? 16 : at[1] == 'b' ? 2 : 8;
    at += base == 16 || base == 2 ? 2 : 0;

    big_number n;
    n.count = 0;
    for (; *at && *at != ':'; at++) {
        if (*at != '_')
            multiply_add(&n, base, (unsigned)(*at <= '9' ? *at - '0' : tolower(*at) - 'a' + 10));
        any |= *at != '_';
    }
    for (int part; skip_one(&at, ":") && take_digits(&at, 1, 2, &part);)
        multiply_add(&n, 60, (unsigned)part);

    fx_buf_puts(out, n.count == 0 ? "0" : negative ? "-" : "");
    while (n.count)
        fx_buf_number(out, '0' + n.digits[--n.count], 1);
    return any;
}

static bool parse_float(const char *text, double *value, fx_buf *spare)
{
    double sign = *text == '-' ? -1 : 1;
    skip_one(&text, "+-");
    for (; *text; text++)
        if (*text != '_')
            fx_buf_number(spare, (unsigned char)tolower((unsigned char)*text), 1);
    char *digits = (char *)fx_buf_text(spare), *colon;
    if (fx_word_in(digits, ".inf .nan")) {
        *value = digits[1] == 'i' ? sign * INFINITY : NAN;
        return true;
    }
    /* From the right, as PyYAML adds them: the order shows in the last bit. */
    double part, place = 1;
    *value = 0;
    do {
        colon = strrchr(digits, ':');
        if (!fx_parse_number(colon ? colon + 1 : digits, &part) && !isinf(part))
            return false;
        *value += part * place;
        place *= 60;
        if (colon)
            *colon = '\0';
    } while (colon);
    *value *= sign;
    return true;
}

fx_label fx_scalar_spell_float(double number)
{
    if (!isfinite(number))
        return fx_label_printf("%s", isnan(number) ? ".nan" : number < 0 ? "-.inf" : ".inf");
    fx_label repr = fx_format_double(number);
    int mantissa = (int)strcspn(repr.text, "e");
    return fx_label_printf("%.*s%s%s", mantissa, repr.text, strchr(repr.text, '.') ? "" : ".0",
                           repr.text + mantissa);
}

static bool format_float(fx_node *node, fx_buf *out)
{
    if (!parse_float(node->text, &node->number, out))
        return false;
    out->size = 0;
    fx_buf_puts(out, fx_scalar_spell_float(node->number).text);
    return true;
}

static bool format_as(fx_node *node, fx_node_kind kind, fx_buf *out)
{
    switch (kind) {
    case FX_NODE_BOOL:
        node->number = fx_word_in(node->text, true_words);
        fx_buf_puts(out, node->number != 0 ? "true" : "false");
        return node->number != 0 || fx_word_in(node->text, false_words);
    case FX_NODE_INT:
        if (!format_int(node->text, out))
            return false;
        fx_parse_number(fx_buf_text(out), &node->number);
        return true;
    case FX_NODE_FLOAT:
        return format_float(node, out);
    case FX_NODE_TIMESTAMP:
        return format_timestamp(node->text, out);
    default:
        fx_buf_puts(out, "null");
        return true;
    }
}

fx_status fx_scalar_convert(fx_node *node, fx_node_kind kind, fx_arena *arena, fx_error *err)
{
    if (kind == FX_NODE_TEXT)
        return FX_OK;
    fx_buf canonical = {0};
    const char *written = node->text;
    bool valid = format_as(node, kind, &canonical);
    node->kind = kind;
    node->size = canonical.size;
    node->text = canonical.failed ? NULL : fx_arena_copy(arena, canonical.data, canonical.size);
    fx_buf_release(&canonical);
    if (!node->text)
        return fx_out_of_memory(err);
    if (!valid)
        return fx_fail_with_hint(
            err, FX_ERR_DATA, "correct it, or put it in quotes to make it text",
            "'%.100s' is taken for %s, and is not a valid one", written, fx_node_kind_name(node));
    return FX_OK;
}
