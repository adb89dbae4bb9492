/* What becomes of bad sites. A round is tried with all of them, and judged before it commits. Only
 * if some must be left out is it tried again, with the rest:
 *
 *     do
 *         st = try(&sieve.rest);    // calls fx_sieve_judge or fx_sieve_judge_finiteness
 *     while (fx_sieve_shake(&sieve));
 *     return fx_sieve_outcome(&sieve, st, err);
 */
#ifndef FX_PIPELINES_ROUNDS_SCREEN_SIEVE_H
#define FX_PIPELINES_ROUNDS_SCREEN_SIEVE_H

#include "pipelines/rounds/request/request.h"
#include "pipelines/rounds/screen/report.h"

/* Its memory is the report's. */
typedef struct {
    const fx_round_request *given;
    fx_round_request rest; /* For the next try. */
    fx_report *report;
    fx_site_summary *all;   /* For each site given, what was last found of it. */
    const fx_model **sites; /* These three have an entry for each site of `rest`. */
    double *weights;
    size_t *places;     /* In `all`. */
    const char *reason; /* Why skipping did not help. */
    bool tries_again;
} fx_sieve;

fx_status fx_sieve_init(fx_sieve *sieve, const fx_round_request *request, fx_report *report,
                        fx_error *err);

/* Whether a try could end in another. */
bool fx_sieve_may_skip(const fx_sieve *sieve, const fx_aggregation *of);

/* Fills in the report's sites, and fails if this try must not be committed. */
fx_status fx_sieve_judge(fx_sieve *sieve, const fx_updates *updates, const fx_aggregation *of,
                         const fx_context *ctx, fx_error *err);
/* For a try that failed on a value that is not finite. `err` stays as it is if no site is to blame.
 * It never returns FX_OK. */
fx_status fx_sieve_judge_finiteness(fx_sieve *sieve, const fx_aggregation *of,
                                    const fx_context *ctx, fx_error *err);

/* Likewise for one that failed on the origins of the sites. Under `skip`, those that are
 * `unrelated` are left out of the next try, unless that is all of them. */
fx_status fx_sieve_skip_unrelated(fx_sieve *sieve, const bool *unrelated, const fx_aggregation *of,
                                  const fx_context *ctx, fx_error *err);

/* After a try: whether there is to be another. */
bool fx_sieve_shake(fx_sieve *sieve);
/* `st` is that of the last try. If bad sites have stopped the round, the error names them. */
fx_status fx_sieve_outcome(const fx_sieve *sieve, fx_status st, fx_error *err);

#endif
