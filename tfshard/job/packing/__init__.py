"""--pack: joins the rows of a list column, and cuts them into records of one length."""
