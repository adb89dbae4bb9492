/* What a check of a plan finds. */
#ifndef FX_PLANS_CHECK_REPORT_H
#define FX_PLANS_CHECK_REPORT_H

#include "plans/check/rules.h"
#include "plans/plan.h"

typedef enum {
    FX_NOTE,
    FX_WARNING, /* It runs, but probably not as meant. */
    FX_ERROR    /* OpenFL or fx will fail or hang, or a model will be ruined, lost or leaked. */
} fx_severity;

/* The characters of a line that are shown on each side of a finding. */
enum { FX_EXCERPT_CONTEXT = 70 };

/* It replaces ASCII within one line of the plan, so the mark's length is in bytes too. */
typedef struct {
    fx_mark at;
    size_t offset; /* In the source's text. */
    const char *text;
} fx_replacement;

enum { FX_MOST_REPLACEMENTS = 2 };

typedef struct {
    fx_rule rule;
    fx_severity severity;
    fx_mark at;
    const char *message, *help;
    fx_span line;     /* The text of that line; NULL if there is none, or it holds a secret. */
    uint32_t skipped; /* The characters that `line` leaves out at its start. */
    struct {
        fx_replacement replacements[FX_MOST_REPLACEMENTS];
        size_t count; /* Zero unless there is one right answer. */
    } fix;
} fx_finding;

typedef struct {
    const char *topic, *text;
} fx_fact;

/* Whether this machine can play its part in a plan. Its rules connect to nothing, and run no code.
 * Set the parties, or leave all zero: then they are those whose private keys are in cert/.
 * What the rules add lives in the report's arena. */
typedef struct {
    bool is_aggregator;
    const char **sites;
    size_t site_count;

    const char *hash; /* The plan's; NULL if it has none, or it depends on a guessed release. */
    fx_fact *facts;   /* What was found, for people to read. */
    size_t fact_count;
} fx_machine;

/* Starts as {0}, and may set `release` and `ignored`. */
typedef struct {
    fx_release release; /* If zero, it is chosen and put here. */
    fx_release_origin origin;
    bool ignored[FX_RULE_COUNT];
    fx_machine *machine; /* Optional. The machine is checked too. */

    const char *path;
    fx_finding *findings; /* By file, line and column. */
    size_t count;
    fx_arena arena;
} fx_report;

#endif
