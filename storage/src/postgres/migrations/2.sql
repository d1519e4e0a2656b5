-- No table changes. Runs now keep permits, budgets and freezes in the store. The new version number keeps out earlier
-- releases, which would ignore those.
SELECT 1;
