/* Narrows OpenSSL's default provider to the algorithms that TLS and certificates can use. */
#pragma once

#include <stdbool.h>

/* For the whole process, before any other use of OpenSSL. Returns false, and changes nothing, if
 * the system's configuration activates providers, or if this OpenSSL has no need of it. */
bool openssl_narrow_algorithms(void);
