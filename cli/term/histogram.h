/* Draws small histograms and curves for a table's cell, and a large histogram. */
#ifndef FX_CLI_TERM_HISTOGRAM_H
#define FX_CLI_TERM_HISTOGRAM_H

#include "core/measure/statistics.h"

enum { CLI_SMALL_BINS = 11, CLI_LARGE_BINS = 21 }; /* Odd, so that a peak is not split. */

fx_label cli_small_histogram(const uint64_t counts[static CLI_SMALL_BINS]);
/* Each character stands for the mean of an equal share of the values. */
fx_label cli_curve(const double *values, size_t count);
/* A share from 0 to 1 of `width` columns, which are at most 40. */
fx_label cli_bar(double share, size_t width);
void cli_print_histogram(const fx_tensor *tensor, const fx_statistics *statistics,
                         const uint64_t counts[static CLI_LARGE_BINS]);

#endif
