/* Reads the number of a release of OpenFL. */
#include "plans/release.h"

#include <stdlib.h>

enum { MOST_MINOR_DIGITS = 4 }; /* Far more than OpenFL needs, and far from an overflow. */

bool fx_release_parse(const char *text, fx_release *release)
{
    const char *version = text + (text[0] == 'v');
    if (!fx_starts_with(version, "1."))
        return false;
    const char *minor = version + strlen("1.");
    size_t digits = strspn(minor, "0123456789");
    bool ends_there = minor[digits] == '\0' || minor[digits] == '.';
    if (digits == 0 || digits > MOST_MINOR_DIGITS || minor[0] == '0' || !ends_there)
        return false;
    *release = (fx_release)strtoul(minor, NULL, 10);
    return true;
}
