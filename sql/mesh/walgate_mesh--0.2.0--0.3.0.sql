\echo Use "ALTER EXTENSION walgate_mesh UPDATE" to load this file. \quit

-- No object has changed. The extension has the library's version, so each release needs an update script.
