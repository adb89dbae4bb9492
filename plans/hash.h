/* OpenFL's hash of a plan, and what it derives from that. */
#ifndef FX_PLANS_HASH_H
#define FX_PLANS_HASH_H

#include "plans/plan.h"

/* 96 hex digits of SHA-384. Fails on a plan that OpenFL could not load. */
fx_status fx_plan_hash(fx_plan *plan, fx_label *hash, fx_error *err);

/* The hash as OpenFL computes it at the sites: for `release`, or if that is zero, for the one that
 * fx_release_find gives. It rejects a guess, unless every release has the same hash. */
fx_status fx_plan_sure_hash(const fx_source *source, fx_release release, fx_label *hash,
                            fx_error *err);

/* The port that `agg_port: auto` becomes. It depends on the address, so an `auto` address is first
 * replaced, in the plan, by `host`. */
fx_status fx_plan_auto_port(fx_plan *plan, const char *host, unsigned *port, fx_error *err);

#endif
