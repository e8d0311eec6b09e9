"""What collectors are built from: their interface, kernel files, and the processes of the job."""
