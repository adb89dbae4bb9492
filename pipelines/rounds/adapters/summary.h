/* What a round reports of its adapters. */
#ifndef FX_PIPELINES_ROUNDS_ADAPTERS_SUMMARY_H
#define FX_PIPELINES_ROUNDS_ADAPTERS_SUMMARY_H

#include <stddef.h>

typedef struct {
    size_t rank; /* The result's largest. Zero if the sites have no factors. */
    double lost; /* The norm of what that rank leaves out, over that of the exact average. */
    const char *sentence; /* Which says both; or NULL. */
    const char *config;   /* The result's adapter_config.json, if the sites had one. */
    /* The path of a site's config that serves for the result too. NULL if there is none, or if
     * another site's would load the result at a wrong scale. */
    const char *like_config;
} fx_adapter_summary;

#endif
