/* Whether this machine can play its part in a plan. The rules run as a part of fx_validate, if the
 * report has a `machine`. They connect to nothing, and run no code. */
#ifndef FX_PLANS_CHECK_MACHINE_MACHINE_H
#define FX_PLANS_CHECK_MACHINE_MACHINE_H

#include "plans/check/validate.h"

typedef struct {
    const char *topic, *text;
} fx_fact;

/* Set the parties, or leave all zero: then they are those whose private keys are in cert/.
 * What the rules add lives in the report's arena. */
typedef struct fx_machine {
    bool is_aggregator;
    const char **sites;
    size_t site_count;

    const char *hash; /* The plan's; NULL if it has none, or it depends on a guessed release. */
    fx_fact *facts;   /* What was found, for people to read. */
    size_t fact_count;
} fx_machine;

#endif
