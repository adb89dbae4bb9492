/* Reads the lines of the log. A damaged line costs only what it said. */
#include <stdlib.h>

#include "core/base/encoding.h"
#include "core/base/limits.h"
#include "pipelines/rounds/history/log.h"

static bool parse_count(const char *text, uint64_t limit, uint64_t *count)
{
    size_t digits = strspn(text, "0123456789");
    *count = strtoull(text, NULL, 10);
    return digits > 0 && !text[digits] && *count <= FX_MIN(limit, FX_LOG_LARGEST_NUMBER);
}

/* What a line says: a round, or else what became of earlier ones. */
typedef struct {
    fx_round round;
    uint64_t amends;
    char *prunes;
    const char *previous;
    bool is_malformed;
} statement;

static fx_status set_metric(fx_round *round, fx_figure metric, fx_arena *arena, fx_error *err)
{
    fx_figure *known = (fx_figure *)fx_round_metric(round, metric.name);
    if (!known) {
        round->metrics = fx_arena_grow(arena, round->metrics, round->metric_count, sizeof metric);
        if (!round->metrics)
            return fx_out_of_memory(err);
        known = &round->metrics[round->metric_count++];
    }
    *known = metric;
    return FX_OK;
}

/* Returns false if the value is malformed. A field that a later release adds is passed over. */
static bool take_field(statement *s, const char *name, char *value)
{
    fx_round *r = &s->round;
    const struct {
        const char *name, **text;
    } texts[] = {{"file", &r->file}, {"file-hash", &r->file_hash}, {"fingerprint", &r->fingerprint},
                 {"plan", &r->plan}, {"label", &r->label},         {"previous", &s->previous}};
    for (size_t i = 0; i < FX_COUNT(texts); i++)
        if (fx_streq(name, texts[i].name))
            *texts[i].text = value;
    uint64_t round;
    if (fx_streq(name, "round") && parse_count(value, INT32_MAX, &round))
        r->round = (int32_t)round;
    if (fx_streq(name, "prunes"))
        s->prunes = value;
    r->is_lossy_difference |= fx_streq(name, "lossy");
    uint64_t *count = fx_streq(name, "size")     ? &r->size
                      : fx_streq(name, "base")   ? &r->base
                      : fx_streq(name, "amends") ? &s->amends
                                                 : NULL;
    return !count || parse_count(value, UINT64_MAX, count);
}

static fx_status parse_statement(statement *s, char *rest, fx_arena *arena, fx_error *err)
{
    *s = (statement){.round.round = -1};
    s->is_malformed = !parse_count(strsep(&rest, " "), UINT64_MAX, &s->round.number) || !rest;
    s->round.time = strsep(&rest, " ");
    while (rest && !s->is_malformed) {
        char *value = strsep(&rest, " ");
        const char *name = strsep(&value, "=");
        fx_figure metric = {0};
        if (!value) {
            s->is_malformed = true;
        } else if (!fx_starts_with(name, "metric.")) {
            s->is_malformed = !take_field(s, name, value);
        } else {
            metric.name = name + strlen("metric.");
            s->is_malformed =
                !fx_parse_number(value, &metric.value) || s->round.metric_count == FX_MAX_METRICS;
            FX_TRY(set_metric(&s->round, metric, arena, err));
        }
    }
    const fx_round *r = &s->round;
    bool names_a_model =
        r->file && r->file_hash && r->round >= 0 && r->base < r->number && !strchr(r->file, '/');
    s->is_malformed |= !s->previous || (r->file && !names_a_model);
    return FX_OK;
}

static fx_status apply(fx_history *h, statement *s, fx_error *err)
{
    fx_round *amended = (fx_round *)fx_history_numbered(h, s->amends);
    if (amended)
        amended->changed_at = h->log_size;
    for (size_t i = 0;
         amended && i < s->round.metric_count && amended->metric_count < FX_MAX_METRICS; i++)
        FX_TRY(set_metric(amended, s->round.metrics[i], &h->arena, err));
    for (uint64_t number; s->prunes;) {
        fx_round *pruned = parse_count(strsep(&s->prunes, ","), UINT64_MAX, &number)
                               ? (fx_round *)fx_history_numbered(h, number)
                               : NULL;
        if (pruned) {
            pruned->is_pruned = true;
            pruned->changed_at = h->log_size;
        }
    }
    if (!s->round.file)
        return FX_OK;
    fx_round *rounds = fx_arena_grow(&h->arena, h->rounds, h->count, sizeof *rounds);
    if (!rounds)
        return fx_out_of_memory(err);
    h->rounds = rounds;
    s->round.stated_at = h->log_size;
    rounds[h->count++] = s->round;
    return FX_OK;
}

static fx_status note_flaw(fx_history *h, fx_log_flaw flaw, fx_error *err)
{
    fx_log_flaw *flaws = fx_arena_grow(&h->arena, h->flaws, h->flaw_count, sizeof flaw);
    if (!flaws)
        return fx_out_of_memory(err);
    h->flaws = flaws;
    flaws[h->flaw_count++] = flaw;
    return FX_OK;
}

fx_status fx_log_take_line(fx_history *h, char *line, size_t line_number, fx_error *err)
{
    char *last_field = strrchr(line, ' ');
    fx_label hash =
        fx_log_hash((fx_span){(uint8_t *)line, last_field ? (size_t)(last_field - line) : 0});
    statement s = {.is_malformed = true};
    if (last_field && fx_starts_with(last_field, " hash=") &&
        fx_streq(last_field + strlen(" hash="), hash.text)) {
        *last_field = '\0';
        FX_TRY(parse_statement(&s, line, &h->arena, err));
    }
    if (s.is_malformed || s.round.number <= h->last_number)
        return note_flaw(h, (fx_log_flaw){line_number, .is_damaged = true}, err);

    bool follows_damage = h->flaw_count && h->flaws[h->flaw_count - 1].is_damaged &&
                          h->flaws[h->flaw_count - 1].line + 1 == line_number;
    if (!fx_streq(s.previous, h->head.text) && !follows_damage)
        FX_TRY(note_flaw(h, (fx_log_flaw){line_number, .is_damaged = false}, err));
    h->head = hash;
    h->last_number = s.round.number;
    return apply(h, &s, err);
}

/* A crash leaves the start of a line. What has all of its hash was once whole, and must be kept. */
static bool is_unfinished(const char *line)
{
    const char *hash = strstr(line, " hash=");
    return !hash || strlen(hash) < strlen(" hash=") + (size_t)2 * FX_LOG_HASH_SIZE;
}

/* An editor or Git may have added them, and the hash covers all that the line says. */
static void drop_trailing_blanks(char *line)
{
    for (size_t size = strlen(line); size && strchr(" \t\r", line[size - 1]);)
        line[--size] = '\0';
}

fx_status fx_log_take(fx_history *h, fx_span text, fx_error *err)
{
    fx_span unmarked = fx_without_bom(text);
    fx_status st = fx_check_encoding(unmarked, err);
    FX_TRY(fx_wrap(err, st, "cannot read '%s'", h->log_path));
    char *start = fx_arena_copy(&h->arena, text.data, text.size);
    if (!start)
        return fx_out_of_memory(err);
    /* A zero byte would hide the rest of its line from the hash. */
    for (char *zero = start; (zero = memchr(zero, '\0', text.size - (size_t)(zero - start)));)
        *zero = '\x7f';

    char *rest = start + (text.size - unmarked.size);
    for (size_t number = 1; rest; number++) {
        char *line = strsep(&rest, "\n");
        if (!rest && is_unfinished(line))
            break;
        drop_trailing_blanks(line);
        if (*line)
            FX_TRY(fx_log_take_line(h, line, number, err));
        h->log_size = rest ? (uint64_t)(rest - start) : text.size;
        h->lacks_newline = !rest;
    }
    return FX_OK;
}
